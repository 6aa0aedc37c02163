package delivery

import (
	"context"
	"maps"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// receive takes a message of the result stream, from the feed or from a scan.
func (in *Inbox) receive(m *bus.Stored) {
	if in.has(m.Sequence) {
		return
	}
	p, err := openParcel(m)
	if err != nil {
		in.cfg.Log.Error("leaving a message in the stream", "seq", m.Sequence, "error", err)
		in.mu.Lock()
		defer in.mu.Unlock()
		in.book.unread[m.Sequence] = bus.Expiry(m).UnixMilli()
		return
	}
	in.accept(p, m.Sequence, m.Time, bus.Expiry(m))
}

func (in *Inbox) has(seq uint64) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return seq <= in.scanned || in.ahead[seq]
}

// taken is Consumed, but not while that may still be on its way to the disk.
func (in *Inbox) taken(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.pending[jobID] == nil && in.book.consumed(jobID)
}

// accept makes the results of a stored parcel pending.
func (in *Inbox) accept(p *parcel, seq uint64, published, expires time.Time) {
	if in.has(seq) {
		return
	}
	arrivals := make([]pending, 0, len(p.Results))
	for _, r := range p.Results {
		if in.taken(r.JobID) {
			in.cfg.Hooks.Consumed(r.Runner, []string{r.JobID}) // its runner may have missed that
			continue
		}
		r = notice.InEpoch(r, p.Epoch)
		arrivals = append(arrivals, pending{
			id: r.JobID, runner: r.Runner, epoch: p.Epoch, seq: seq, body: &r, cost: notice.CostOf(r), lost: r.Cause == codec.Lost, sender: r.Sender,
			finishedAt: r.FinishedAt, publishedAt: published.UnixMilli(), expiresAt: expires.UnixMilli(),
		})
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if seq <= in.scanned || in.ahead[seq] {
		return
	}
	in.ahead[seq] = true
	for _, arrival := range arrivals {
		// Under the lock, so that whoever sees the job end also finds its result.
		in.cfg.Hooks.Arrived(p.Owner, *arrival.body)
		if arrival.sender == nil && in.book.pending[arrival.id] == nil && in.book.admits(arrival.id, arrival.epoch) {
			in.cfg.Hooks.Delivering()
		}
		in.book.receive(arrival)
		if w := in.waits[arrival.id]; w != nil {
			w.wake()
		}
		if !in.book.admits(arrival.id, arrival.epoch) {
			signal(in.toTidy)
		}
	}
	for _, e := range p.Offers {
		ours := p.Tenant == in.tenant.Instance
		if in.book.install(e, ours); !ours && in.book.offer(e.Delivery) != nil {
			in.expect(in.book.offer(e.Delivery).Holder)
		}
	}
	in.wakeInboxes()
}

func (in *Inbox) receiveLetter(m *bus.Stored) {
	dead, err := openLetter(m)
	if err != nil {
		in.cfg.Log.Error("leaving a message in the stream", "seq", m.Sequence, "error", err)
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.book.letters[dead.JobID].seq < m.Sequence {
		in.book.letters[dead.JobID] = letter{id: dead.JobID, epoch: dead.Epoch, seq: m.Sequence}
	}
	if in.book.Consumed.has(dead.JobID) || in.book.admits(dead.JobID, dead.Epoch) {
		signal(in.toTidy)
	}
}

// catchUp reads what the feeds may have missed.
func (in *Inbox) catchUp(ctx context.Context) error {
	in.mu.Lock()
	results, letters := in.scanned, in.scannedLetters
	in.mu.Unlock()
	err := in.cfg.Bus.Scan(ctx, subjects.DeadStream, subjects.DeadLetters(in.cfg.Session), letters, func(m *bus.Stored) error {
		in.receiveLetter(m)
		letters = m.Sequence
		return nil
	})
	if err == nil {
		err = in.cfg.Bus.Scan(ctx, subjects.ResultStream, subjects.Results(in.cfg.Session), results, func(m *bus.Stored) error {
			in.receive(m)
			results = m.Sequence
			return nil
		})
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.scanned, in.scannedLetters = max(in.scanned, results), max(in.scannedLetters, letters)
	maps.DeleteFunc(in.ahead, func(seq uint64, _ bool) bool { return seq <= in.scanned })
	return err
}

// settle brings the inbox, and then the dead letters, up to date.
func (in *Inbox) settle(ctx context.Context) error {
	if err := in.catchUp(ctx); err != nil {
		return err
	}
	return in.Tidy(ctx)
}

// Compact asks for consumed results to be removed from the stream.
func (in *Inbox) Compact() { signal(in.toCompact) }

func (in *Inbox) compact(ctx context.Context) error {
	if err := in.catchUp(ctx); err != nil {
		return err
	}
	// The event also proves that this sidecar still held the session when it
	// found the floor. A fenced one could purge what its successor needs.
	var floor uint64
	err := in.change(ctx, func() ([]event, error) {
		floor = in.book.floor(in.scanned, now())
		return append(in.book.logAll(), event{Kind: expired, Before: now() - in.ledger.keep.Milliseconds()}), nil
	})
	if err != nil {
		return err
	}
	return in.cfg.Bus.Purge(ctx, subjects.ResultStream, subjects.Results(in.cfg.Session), floor)
}

// bodies returns the results themselves, reading back those not in memory.
func (in *Inbox) bodies(ctx context.Context, members []*pending) ([]codec.Result, error) {
	results := make([]codec.Result, len(members))
	stored, storedSeq := &parcel{}, uint64(0)
	for i, p := range members {
		if p.body != nil {
			results[i] = *p.body
			continue
		}
		if storedSeq != p.seq {
			m, err := in.cfg.Bus.Get(ctx, subjects.ResultStream, p.seq)
			if stored, storedSeq = (&parcel{}), p.seq; m != nil {
				stored, err = openParcel(m)
			}
			if err != nil {
				return nil, err
			}
		}
		at := stored.find(p.id)
		if at < 0 {
			in.mu.Lock()
			in.book.drop(p)
			in.mu.Unlock()
			return nil, codec.Unavailable.Errorf("the result of %s has just left the stream; try again", p.id)
		}
		results[i] = stored.Results[at]
	}
	return results, nil
}
