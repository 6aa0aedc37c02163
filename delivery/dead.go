package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

// Tidy brings the dead letters in line with the state. Each step writes the new
// copy of a result before it lets go of the old, and can be repeated.
func (in *Inbox) Tidy(ctx context.Context) error {
	in.tidying.Lock()
	defer in.tidying.Unlock()
	var todo chores
	var epoch uint64
	var reason codec.Reason
	if err := in.change(ctx, func() ([]event, error) {
		todo, epoch, reason = in.book.chores(now()), in.book.Generation.Number, in.book.Generation.Refusal()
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
		in.toTidy.Ring()
		return err
	}
	news := map[codec.Reason][]*pending{}
	for i, p := range stale {
		in.mu.Lock()
		results[i].Epoch = in.book.epochOf(p.id, p.epoch)
		l := in.book.letters[p.id]
		in.mu.Unlock()
		var known *codec.DeadLetter
		if len(l.copies) > 0 && (l.epoch != 0 || results[i].Epoch == 0) { // a stray's must not stand in for a real one
			known, err = readLetter(ctx, in.cfg.Bus, l.copies[0])
		}
		if reason := map[bool]codec.Reason{true: codec.UnknownRunner, false: reason}[p.stray]; known == nil && err == nil {
			l, err = writeLetter(ctx, in.cfg.Bus, in.cfg.Session, in.host(), results[i], reason, in.cfg.DeadRetention)
			news[reason] = append(news[reason], p)
			in.cfg.Hooks.Kept(p.id, true)
		}
		if err != nil {
			return err
		}
		in.mu.Lock()
		in.book.noteLetter(l)
		in.book.drop(p)
		in.mu.Unlock()
	}
	return in.change(ctx, func() (events []event, _ error) {
		for reason, results := range news {
			events = append(events, about(buried, results))
			events[len(events)-1].Detail = string(reason)
		}
		return events, nil
	})
}

// revive publishes a dead letter's result again, in the given epoch.
func (in *Inbox) revive(ctx context.Context, l letter, epoch uint64) error {
	dead, err := readLetter(ctx, in.cfg.Bus, l.copies[0])
	if err != nil {
		return err
	}
	if dead == nil && !in.isAbsent(l.copies[0].Subject) {
		in.toReconsider.Ring()
		return nil
	} else if dead != nil {
		// Its writer may have changed it since, and the copy will be in this session's own name.
		judged, err := in.vet(ctx, subjects.OriginOf(l.copies[0].Subject).Writer, &dead.Result)
		if err == nil && judged != forged {
			err = in.republish(ctx, epoch, []codec.Result{dead.Result})
		}
		if err != nil {
			return err
		}
		fault.At(fault.LetterRevived)
	}
	return in.eraseLetter(ctx, l)
}

// republish stores a new copy of results that were published before.
func (in *Inbox) republish(ctx context.Context, epoch uint64, results []codec.Result) error {
	for len(results) > 0 {
		p := newParcel(in.cfg.Session, epoch, in.host())
		for len(results) > 0 && p.add(in.cfg.Bus, results[0]) {
			results = results[1:]
		}
		at, err := p.publish(ctx, in.cfg.Bus, in.cfg.DeadRetention)
		if err != nil {
			return err
		}
		in.accept(p, at, time.Now(), time.Now().Add(in.cfg.DeadRetention), nil)
		for _, r := range p.Results {
			in.cfg.Hooks.Kept(r.JobID, false)
		}
	}
	return nil
}

func (in *Inbox) eraseLetter(ctx context.Context, l letter) error {
	if err := eraseLetters(ctx, in.cfg.Bus, l.copies); err != nil {
		return err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.book.dropLetter(l)
	in.wakeInboxes()
	return nil
}

func eraseLetters(ctx context.Context, b *bus.Bus, copies []bus.Ref) error {
	for _, at := range copies {
		if err := b.Erase(ctx, subjects.DeadStream, at); err != nil {
			return err
		}
	}
	return nil
}
