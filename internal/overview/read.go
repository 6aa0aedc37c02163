package overview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/internal/wire"
)

// FrameKind is that of a Query, and of its Answer, on a sidecar's socket. The query
// comes in place of the greeting, so it opens no session and does not count as use.
const FrameKind = "overview"

// readTimeout bounds the wait for one session's sidecar, which may be suspended.
const readTimeout = 3 * time.Second

// Entry is a job as one session's store has it.
type Entry struct {
	job.Record
	// Store is the session whose store has the record.
	Store string
	// Live says that the record came from a running sidecar.
	Live bool
}

// Waiting reports whether the job has ended, and its result has not been consumed.
func (e *Entry) Waiting() bool { return isWaiting(&e.Record) || e.Status == codec.EndedUnrecorded }

// Since returns when the job was started or, if it has not been yet, accepted.
func (e *Entry) Since() int64 { return cmp.Or(e.StartedAt, e.AcceptedAt) }

// Read runs a query on one session. more says that it left out waiting results.
func Read(ctx context.Context, dir home.Session, q Query) (entries []Entry, more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var answer Answer
	var live bool
	// A sidecar that is starting or leaving has its store open, and no socket.
	_ = proc.Until(ctx, func() bool { // after a timeout, err is that of the last attempt
		answer, live, err = readOnce(ctx, dir, q)
		return !errors.Is(err, store.ErrInUse) || confine.Check() != nil
	})
	if errors.Is(err, store.ErrInUse) {
		err = cmp.Or(confine.Check(), errors.New("its sidecar does not answer"))
	}
	if err == nil && answer.Problem != "" {
		err = errors.New(answer.Problem)
	}
	if err != nil || len(answer.Records) == 0 {
		return nil, false, err
	}
	name := dir.Name()
	for _, rec := range answer.Records {
		if !live && q.ID == "" && hasGone(dir, &rec) {
			if rec.IsDaemon() {
				continue
			}
			rec.Status = codec.EndedUnrecorded
		}
		entries = append(entries, Entry{Record: rec, Store: name, Live: live})
	}
	return entries, answer.More, nil
}

func readOnce(ctx context.Context, dir home.Session, q Query) (answer Answer, live bool, err error) {
	if dir.Sidecar().Locked() {
		if conn, err := dir.Sidecar().Reach(ctx); err == nil {
			if answer, err = ask(ctx, conn, q); err == nil {
				return answer, true, nil
			}
		}
	}
	err = store.Peek(dir, func(s *store.Store) error {
		answer = q.Answer(s)
		return nil
	})
	return answer, false, err
}

// ask puts a query to a sidecar, and closes the connection.
func ask(ctx context.Context, socket net.Conn, q Query) (answer Answer, err error) {
	defer func() { _ = socket.Close() }()
	deadline, _ := ctx.Deadline()
	if err := socket.SetDeadline(deadline); err != nil {
		return answer, err
	}
	conn := wire.New(socket)
	if err := conn.Send(wire.Frame{Kind: FrameKind, Body: marshal.Pack(q)}); err != nil {
		return answer, err
	}
	frame, err := conn.Receive()
	if err != nil {
		return answer, err
	}
	if frame.Kind != FrameKind {
		return Answer{Problem: "its sidecar is of an older release; `jobcar up` in that session restarts it"}, nil
	}
	if err := marshal.Unpack(frame.Body, &answer); err != nil {
		return Answer{Problem: fmt.Sprint("cannot read its sidecar's answer: ", err)}, nil
	}
	return answer, nil
}

// hasGone reports whether a job has ended although its record, which no sidecar is
// keeping up to date, says that it runs.
func hasGone(dir home.Session, rec *job.Record) bool {
	if rec.Ended() || rec.Remote || rec.Status == codec.Queued || rec.Process.Alive() {
		return false
	}
	if !dir.Keeper().Locked() {
		return true
	}
	// The keeper may have a process that is newer than the record, or hidden by a sandbox.
	mayRestart := rec.IsDaemon() && rec.Daemon.Spec.Restart != "no"
	return !mayRestart && rec.Process.PID != 0 && confine.Check() == nil
}
