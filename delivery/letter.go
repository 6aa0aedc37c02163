package delivery

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// storedLetter is a message of the dead letter stream. A job may have several,
// as when its runner and its owner each write one.
type storedLetter struct {
	Version int `json:"v"`
	codec.DeadLetter
}

func writeLetter(ctx context.Context, b *bus.Bus, owner, writer, key string, r codec.Result, reason codec.Reason, keep time.Duration) (letter, error) {
	dead := codec.DeadLetter{JobID: r.JobID, Owner: subjects.Name(owner), Epoch: r.Epoch, Reason: reason, At: now(), Result: notice.Move(r)}
	w := bus.Write{
		Subject: subjects.DeadLetter(owner, r.JobID, writer, key), Keep: keep, Body: marshal.Pack(storedLetter{version, dead}),
		Header: nats.Header{subjects.ReasonHeader: {string(reason)}, subjects.EpochHeader: {strconv.FormatUint(r.Epoch, 10)}},
	}
	at, err := b.Put(ctx, subjects.DeadStream, w)
	fault.At(fault.DeadLetterWritten)
	return letter{
		id: r.JobID, epoch: r.Epoch, bytes: len(w.Body), expiresAt: now() + keep.Milliseconds(), copies: []bus.Ref{at},
	}, err
}

func openLetter(m *bus.Stored) (codec.DeadLetter, error) {
	var l storedLetter
	err := marshal.UnpackVersioned(m.Subject, version, m.Data, &l)
	from := subjects.OriginOf(m.Subject)
	if err == nil && (m.Subject != subjects.DeadLetter(from.Owner, l.JobID, from.Writer, from.Key) ||
		l.Owner != subjects.Name(from.Owner) || !isAddress(from.Owner) || l.Result.JobID != l.JobID || malformed(l.Result)) {
		err = codec.Internal.Errorf("the dead letter in %s does not match its subject, or is malformed", m.Subject)
	}
	return l.DeadLetter, err
}

// readLetter returns nil if that copy has gone.
func readLetter(ctx context.Context, b *bus.Bus, at bus.Ref) (*codec.DeadLetter, error) {
	m, err := b.Last(ctx, subjects.DeadStream, at.Subject)
	if !m.Genuine() {
		return nil, err
	}
	dead, err := openLetter(m)
	return &dead, err
}

// scanLetters visits the copies of one job's dead letter, or of every job's. One
// that cannot be read is skipped, so that no runner can spoil a whole list.
func scanLetters(ctx context.Context, b *bus.Bus, owner, jobID string, visit func(bus.Ref, codec.DeadLetter) error) error {
	return b.Scan(ctx, subjects.DeadStream, subjects.DeadLetter(owner, jobID, subjects.Any, subjects.Any), 0, func(m *bus.Stored) error {
		if dead, unreadable := openLetter(m); unreadable == nil {
			return visit(m.Ref, dead)
		}
		return nil
	})
}

// FindDeadLetter returns the dead letter that owner has for a job, or nil.
func FindDeadLetter(ctx context.Context, b *bus.Bus, owner, jobID string) (found *codec.DeadLetter, err error) {
	if ids.IsItem(jobID) {
		err = scanLetters(ctx, b, owner, jobID, func(_ bus.Ref, dead codec.DeadLetter) error {
			if found == nil {
				found = &dead
			}
			return nil
		})
	}
	return found, err
}

// DeadLetters returns a page of owner's dead letters, newest first.
func DeadLetters(ctx context.Context, b *bus.Bus, owner string, p codec.Paging) (list codec.DeadList, err error) {
	if owner, err = Locate(ctx, b, owner); err != nil {
		return list, err
	}
	var newest []codec.DeadLetter
	listed := map[[2]string]bool{}
	err = scanLetters(ctx, b, owner, subjects.Any, func(_ bus.Ref, dead codec.DeadLetter) error {
		if key := [2]string{dead.Owner, dead.JobID}; !listed[key] {
			listed[key] = true
			newest = append(newest, dead)
			if len(newest)-p.Offset > p.Limit {
				newest[0] = codec.DeadLetter{}
				newest = newest[1:]
			}
		}
		return nil
	})
	slices.Reverse(newest)
	list.DeadLetters, _ = protocol.Cut(newest, p)
	list.Page = p.Page(len(list.DeadLetters), len(listed))
	return list, err
}
