package delivery

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// storedLetter is a message of the dead letter stream, which keeps one for each job.
type storedLetter struct {
	Version int `json:"v"`
	codec.DeadLetter
}

// writeLetter returns bus.ErrConflict if the job already has a dead letter.
func writeLetter(ctx context.Context, b *bus.Bus, owner string, r codec.Result, reason codec.Reason, keep time.Duration) (uint64, error) {
	seq, err := b.Store(ctx, bus.Write{
		Subject: subjects.DeadLetter(owner, r.JobID), Keep: keep, After: new(uint64),
		Header: nats.Header{subjects.ReasonHeader: {string(reason)}, subjects.EpochHeader: {strconv.FormatUint(r.Epoch, 10)}},
		Body:   codec.Pack(storedLetter{version, codec.DeadLetter{JobID: r.JobID, Owner: owner, Epoch: r.Epoch, Reason: reason, At: now(), Result: notice.Move(r)}}),
	})
	fault.At(fault.LetterWritten)
	return seq, err
}

func openLetter(m *bus.Stored) (codec.DeadLetter, error) {
	var l storedLetter
	err := codec.UnpackVersioned(m.Subject, version, m.Data, &l)
	if err == nil && (m.Subject != subjects.DeadLetter(l.Owner, l.JobID) || l.Result.JobID != l.JobID || !codec.IsItemID(l.JobID)) {
		err = codec.Internal.Errorf("the dead letter in %s does not match its subject", m.Subject)
	}
	return l.DeadLetter, err
}

// readLetter returns a sequence of 0 if the job has no dead letter.
func readLetter(ctx context.Context, b *bus.Bus, owner, jobID string) (codec.DeadLetter, uint64, error) {
	if !codec.IsItemID(jobID) {
		return codec.DeadLetter{}, 0, nil
	}
	m, err := b.Last(ctx, subjects.DeadStream, subjects.DeadLetter(owner, jobID))
	if m == nil {
		return codec.DeadLetter{}, 0, err
	}
	dead, err := openLetter(m)
	return dead, m.Sequence, err
}

// Tidy brings the dead letters in line with the state. Each step writes the new
// copy of a result before it lets go of the old, and can be repeated.
func (in *Inbox) Tidy(ctx context.Context) error {
	in.tidying.Lock()
	defer in.tidying.Unlock()
	var todo chores
	var epoch uint64
	var reason codec.Reason
	if err := in.change(ctx, func() ([]event, error) {
		todo, epoch, reason = in.book.chores(), in.book.Generation.Number, in.book.Generation.Refusal()
		return nil, nil
	}); err != nil {
		return err
	}
	for some := range slices.Chunk(todo.bury, codec.MaxBatchResults) {
		if err := in.bury(ctx, some, reason); err != nil {
			return err
		}
	}
	for _, l := range todo.revive {
		if err := in.revive(ctx, l, epoch); err != nil {
			return err
		}
	}
	for _, l := range todo.erase {
		if err := in.eraseLetter(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inbox) bury(ctx context.Context, stale []*pending, reason codec.Reason) error {
	results, err := in.bodies(ctx, stale)
	if err != nil {
		signal(in.toTidy)
		return err
	}
	var news []*pending
	for i, p := range stale {
		in.mu.Lock()
		results[i].Epoch = in.book.epochOf(p.id, p.epoch)
		in.mu.Unlock()
		seq, err := writeLetter(ctx, in.cfg.Bus, in.cfg.Session, results[i], reason, in.cfg.DeadRetention)
		if err == nil {
			news = append(news, p)
			in.cfg.Hooks.Kept(p.id, true)
		} else if errors.Is(err, bus.ErrConflict) {
			_, seq, err = readLetter(ctx, in.cfg.Bus, in.cfg.Session, p.id)
		}
		if err != nil {
			return err
		}
		in.mu.Lock()
		in.book.letters[p.id] = letter{id: p.id, epoch: results[i].Epoch, seq: seq}
		in.book.drop(p)
		in.mu.Unlock()
	}
	if len(news) == 0 {
		return nil
	}
	e := about(buried, news)
	e.Detail = string(reason)
	return in.change(ctx, func() ([]event, error) { return []event{e}, nil })
}

// revive publishes a dead letter's result again, in the given epoch.
func (in *Inbox) revive(ctx context.Context, l letter, epoch uint64) error {
	dead, seq, err := readLetter(ctx, in.cfg.Bus, in.cfg.Session, l.id)
	if err != nil {
		return err
	}
	if seq != 0 {
		if err := in.republish(ctx, epoch, []codec.Result{dead.Result}); err != nil {
			return err
		}
		fault.At(fault.LetterRevived)
		l.seq = seq
	}
	return in.eraseLetter(ctx, l)
}

// republish stores a new copy of results that were published before.
func (in *Inbox) republish(ctx context.Context, epoch uint64, results []codec.Result) error {
	for len(results) > 0 {
		p := &parcel{Owner: in.cfg.Session, Epoch: epoch, Runner: in.cfg.Session}
		for len(results) > 0 && p.add(in.cfg.Bus, results[0]) {
			results = results[1:]
		}
		seq, err := p.publish(ctx, in.cfg.Bus, in.cfg.DeadRetention, codec.RandomToken())
		if err != nil {
			return err
		}
		in.accept(p, seq, time.Now(), time.Now().Add(in.cfg.DeadRetention))
		for _, r := range p.Results {
			in.cfg.Hooks.Kept(r.JobID, false)
		}
	}
	return nil
}

func (in *Inbox) eraseLetter(ctx context.Context, l letter) error {
	if l.seq != 0 {
		if err := in.cfg.Bus.Erase(ctx, subjects.DeadStream, l.seq); err != nil {
			return err
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.book.letters[l.id].seq <= l.seq {
		delete(in.book.letters, l.id)
	}
	in.wakeInboxes()
	return nil
}
