package delivery

import (
	"context"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// fewLetters are read and erased one by one. That costs the server a pass over
	// a block for each, so more are read in one scan, and discarded.
	fewLetters = 16
	// discardAtOnce bounds how long removing letters holds up a change of conversation.
	discardAtOnce = 256
)

// Reconcile brings the dead letters in line with the state. Each step writes the new
// copy of a result before it lets go of the old, and can be repeated.
func (in *Inbox) Reconcile(ctx context.Context) error {
	for {
		if done, err := in.tidySome(ctx); done || err != nil {
			return err
		}
	}
}

// tidySome is Tidy, but may leave letters that are of no more use to the background.
func (in *Inbox) tidySome(ctx context.Context) (done bool, err error) {
	in.tidying.Lock()
	defer in.tidying.Unlock()
	var todo chores
	var epoch uint64
	var reason codec.Reason
	if err := in.change(ctx, func() ([]event, error) {
		todo = in.book.chores(now())
		epoch = in.book.Generation.Number
		reason = in.book.Generation.Refusal()
		return nil, nil
	}); err != nil {
		return false, err
	}
	standing, err := in.standingLetters(ctx, todo.bury)
	if err != nil {
		return false, err
	}
	for some := range slices.Chunk(todo.bury, codec.MaxBatchResults) {
		if err := in.bury(ctx, some, reason, standing); err != nil {
			return false, err
		}
	}
	revived, err := in.revive(ctx, todo.revive, epoch)
	if err != nil {
		return false, err
	}
	return in.removeLetters(ctx, append(todo.erase, revived...))
}

// readLetters visits the copy that counts of each letter, unless it has gone.
func (in *Inbox) readLetters(ctx context.Context, letters []letter, visit func(letter, codec.DeadLetter) error) error {
	if len(letters) <= fewLetters {
		for _, l := range letters {
			dead, err := readLetter(ctx, in.cfg.Bus, l.copies[0])
			if err == nil && dead != nil {
				err = visit(l, *dead)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	wanted := map[string]letter{}
	first := letters[0].copies[0].Sequence
	for _, l := range letters {
		wanted[l.copies[0].Subject] = l
		first = min(first, l.copies[0].Sequence)
	}
	return in.cfg.Bus.Scan(ctx, subjects.DeadStream, subjects.DeadLetters(in.cfg.Session), max(first, 1)-1, func(m *bus.Stored) error {
		l, found := wanted[m.Subject]
		if !found {
			return nil
		}
		dead, err := openLetter(m)
		if err != nil {
			return err
		}
		return visit(l, dead)
	})
}

// standingLetters returns the letters that results already have in the stream, by
// job. One that was revived does not count, since it is older than its result's copy.
func (in *Inbox) standingLetters(ctx context.Context, stale []*pending) (map[string]letter, error) {
	var known []letter
	in.mu.Lock()
	for _, p := range stale {
		if l, found := in.book.letters[p.id]; found && !l.revived {
			known = append(known, l)
		}
	}
	in.mu.Unlock()
	standing := map[string]letter{}
	return standing, in.readLetters(ctx, known, func(l letter, _ codec.DeadLetter) error {
		standing[l.id] = l
		return nil
	})
}

// letterKey is the key in the subject of a letter that this sidecar writes. Those of
// one epoch share it, so that one purge removes them when their conversation returns.
func (in *Inbox) letterKey(epoch uint64) string { return in.secret + strconv.FormatUint(epoch, 10) }

func (in *Inbox) bury(ctx context.Context, stale []*pending, refusal codec.Reason, standing map[string]letter) error {
	results, err := in.bodies(ctx, stale)
	if err != nil {
		in.toTidy.Notify()
		return err
	}
	var writing errgroup.Group
	if len(stale) <= fewLetters { // which keeps them in order
		writing.SetLimit(1)
	}
	news := map[codec.Reason][]*pending{}
	for i, p := range stale {
		r := results[i]
		in.mu.Lock()
		r.Epoch = in.book.epochOf(p.id, p.epoch)
		in.mu.Unlock()
		if l, stands := standing[p.id]; stands && (l.epoch != 0 || r.Epoch == 0) { // a stray's must not stand in for a real one
			in.noteBuried(p, l)
			continue
		}
		reason := refusal
		if p.stray {
			reason = codec.UnknownRunner
		}
		news[reason] = append(news[reason], p)
		writing.Go(func() error {
			l, err := writeLetter(ctx, in.cfg.Bus, in.cfg.Session, in.host(), in.letterKey(r.Epoch), r, reason, in.cfg.DeadRetention)
			if err == nil {
				in.cfg.Hooks.Kept(p.id, true)
				in.noteBuried(p, l)
			}
			return err
		})
	}
	if err := writing.Wait(); err != nil {
		return err
	}
	return in.change(ctx, func() (events []event, _ error) {
		for reason, results := range news {
			events = append(events, about(buried, results))
			events[len(events)-1].Detail = string(reason)
		}
		return events, nil
	})
}

func (in *Inbox) noteBuried(p *pending, l letter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.book.noteLetter(l)
	in.book.drop(p)
}

// revive publishes the results of dead letters again, in the given epoch. It
// returns the letters that can now be removed.
func (in *Inbox) revive(ctx context.Context, letters []letter, epoch uint64) (spent []letter, err error) {
	var results []codec.Result
	publish := func() error {
		if len(results) == 0 {
			return nil
		}
		if err := in.republish(ctx, epoch, results); err != nil {
			return err
		}
		in.markRevived(results)
		results = nil
		fault.At(fault.DeadLetterRequeued)
		return nil
	}
	found := map[string]bool{}
	err = in.readLetters(ctx, letters, func(l letter, dead codec.DeadLetter) error {
		found[l.id] = true
		// Its writer may have changed it since, and the copy will be in this session's own name.
		judged, err := in.vet(ctx, subjects.OriginOf(l.copies[0].Subject).Writer, &dead.Result)
		if err != nil || judged == forged {
			return err
		}
		results = append(results, dead.Result)
		if len(results) < codec.MaxBatchResults {
			return nil
		}
		return publish()
	})
	if err == nil {
		err = publish()
	}
	if err != nil {
		return nil, err
	}
	for _, l := range letters {
		if found[l.id] || in.isAbsent(l.copies[0].Subject) {
			spent = append(spent, l)
		} else {
			in.toReconsider.Notify()
		}
	}
	return spent, nil
}

func (in *Inbox) markRevived(results []codec.Result) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, r := range results {
		if l, found := in.book.letters[r.JobID]; found {
			l.revived = true
			in.book.letters[r.JobID] = l
		}
	}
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

// removeLetters reports whether it has removed them all. If not, it rings for another round.
func (in *Inbox) removeLetters(ctx context.Context, letters []letter) (all bool, err error) {
	if len(letters) == 0 {
		return true, nil
	}
	removed := letters
	if len(letters) <= fewLetters {
		err = in.eraseLetters(ctx, letters)
	} else {
		removed, err = in.discardLetters(ctx, letters)
	}
	if err != nil {
		return false, err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, l := range removed {
		in.book.dropLetter(l)
	}
	in.wakeInboxes()
	if len(removed) < len(letters) {
		in.toTidy.Notify()
	}
	return len(removed) == len(letters), nil
}

func (in *Inbox) eraseLetters(ctx context.Context, letters []letter) error {
	for _, l := range letters {
		for _, at := range l.copies {
			if err := in.cfg.Bus.Erase(ctx, subjects.DeadStream, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// discardLetters removes the letters that can be purged as a group, and some of the rest.
func (in *Inbox) discardLetters(ctx context.Context, letters []letter) (removed []letter, err error) {
	var groups map[string]bool
	if in.cfg.Bus.CanPurge() {
		in.mu.Lock()
		groups = in.book.wholeGroups(letters, in.host())
		in.mu.Unlock()
	}
	for key := range groups {
		if err := in.cfg.Bus.Purge(ctx, subjects.DeadStream, subjects.DeadLetter(in.cfg.Session, subjects.Any, in.host(), key), 0); err != nil {
			return nil, err
		}
	}
	purged := func(at bus.Ref) bool {
		from := subjects.OriginOf(at.Subject)
		return from.Writer == in.host() && groups[from.Key]
	}
	var singly []bus.Ref
	for _, l := range letters {
		left := slices.DeleteFunc(slices.Clone(l.copies), purged)
		// Rejected letters have no id, and are not listed a second time.
		if len(left) == 0 || len(singly) < discardAtOnce || l.id == "" {
			removed = append(removed, l)
			singly = append(singly, left...)
		}
	}
	return removed, in.cfg.Bus.Discard(ctx, subjects.DeadStream, "", 0, singly)
}
