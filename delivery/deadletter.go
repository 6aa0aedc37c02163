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

// deadLetterMessage is a message of the dead letter stream. A job may have several,
// as when its runner and its owner each write one.
type deadLetterMessage struct {
	Version int `json:"v"`
	codec.DeadLetter
}

// writeDeadLetter stores r as a dead letter, on the subject that origin describes.
func writeDeadLetter(ctx context.Context, b *bus.Bus, origin subjects.Origin, r codec.Result, reason codec.Reason, keep time.Duration) (deadLetter, error) {
	dead := codec.DeadLetter{JobID: r.JobID, Owner: subjects.Name(origin.Owner), Epoch: r.Epoch, Reason: reason, At: nowMS(), Result: notice.Move(r)}
	w := bus.Write{
		Subject: subjects.DeadLetter(origin.Owner, r.JobID, origin.Writer, origin.Key),
		Header:  nats.Header{subjects.ReasonHeader: {string(reason)}, subjects.EpochHeader: {strconv.FormatUint(r.Epoch, 10)}},
		Body:    marshal.Pack(deadLetterMessage{Version: formatVersion, DeadLetter: dead}),
		Keep:    keep,
	}
	ref, err := b.Put(ctx, subjects.DeadStream, w)
	fault.At(fault.DeadLetterWritten)
	return deadLetter{id: r.JobID, epoch: r.Epoch, bytes: len(w.Body), expiresAt: nowMS() + keep.Milliseconds(), copies: []bus.Ref{ref}}, err
}

// decodeDeadLetter refuses a dead letter whose body disagrees with its subject.
func decodeDeadLetter(stored *bus.Stored) (codec.DeadLetter, error) {
	var m deadLetterMessage
	if err := marshal.UnpackVersioned(stored.Subject, formatVersion, stored.Data, &m); err != nil {
		return codec.DeadLetter{}, err
	}
	origin := subjects.OriginOf(stored.Subject)
	switch {
	case stored.Subject != subjects.DeadLetter(origin.Owner, m.JobID, origin.Writer, origin.Key),
		m.Owner != subjects.Name(origin.Owner),
		!isValidAddress(origin.Owner),
		m.Result.JobID != m.JobID,
		isMalformed(m.Result):
		return codec.DeadLetter{}, codec.Internal.Errorf("the dead letter in %s does not match its subject, or is malformed", stored.Subject)
	}
	upgradeResult(&m.Result)
	return m.DeadLetter, nil
}

// scanDeadLetters visits the copies of one job's dead letter, or of every job's if
// jobID is subjects.Any. It skips unreadable ones, so that one runner cannot break
// a whole listing.
func scanDeadLetters(ctx context.Context, b *bus.Bus, owner, jobID string, visit func(bus.Ref, codec.DeadLetter) error) error {
	return b.Scan(ctx, subjects.DeadStream, subjects.DeadLetter(owner, jobID, subjects.Any, subjects.Any), 0, func(stored *bus.Stored) error {
		if dead, err := decodeDeadLetter(stored); err == nil {
			return visit(stored.Ref, dead)
		}
		return nil
	})
}

// FindDeadLetter returns the dead letter that owner has for a job, or nil.
func FindDeadLetter(ctx context.Context, b *bus.Bus, owner, jobID string) (found *codec.DeadLetter, err error) {
	if !ids.IsItem(jobID) {
		return nil, nil
	}
	err = scanDeadLetters(ctx, b, owner, jobID, func(_ bus.Ref, dead codec.DeadLetter) error {
		if found == nil {
			found = &dead
		}
		return nil
	})
	return found, err
}

// DeadLetters returns a page of owner's dead letters, newest first. The owner may be
// subjects.Any.
func DeadLetters(ctx context.Context, b *bus.Bus, owner string, p codec.Paging) (list codec.DeadList, err error) {
	address, err := Locate(ctx, b, owner)
	if err != nil {
		return list, err
	}
	type key struct{ owner, jobID string }
	seen := map[key]bool{}
	var newest []codec.DeadLetter // the scan is oldest first, so keep only as many as the page reaches
	err = scanDeadLetters(ctx, b, address, subjects.Any, func(_ bus.Ref, dead codec.DeadLetter) error {
		k := key{dead.Owner, dead.JobID}
		if seen[k] {
			return nil
		}
		seen[k] = true
		dead.Result = dead.Result.ForCaller()
		newest = append(newest, dead)
		if len(newest)-p.Offset > p.Limit {
			newest[0] = codec.DeadLetter{} // so that its text can be collected
			newest = newest[1:]
		}
		return nil
	})
	slices.Reverse(newest)
	list.DeadLetters, _ = protocol.Cut(newest, p)
	list.Page = p.Page(len(list.DeadLetters), len(seen))
	return list, err
}
