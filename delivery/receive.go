package delivery

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// fromFeed adapts a receiver. What it cannot judge now is left for a scan.
func (in *Inbox) fromFeed(receive func(context.Context, *bus.Stored) error) func(*bus.Stored) {
	return func(m *bus.Stored) {
		if m.Genuine() && receive(in.life, m) != nil {
			in.toSettle.Notify()
		}
	}
}

// receive takes a message of the result stream, from the feed or from a scan.
func (in *Inbox) receive(ctx context.Context, m *bus.Stored) error {
	if in.has(m.Ref) {
		return nil
	}
	return in.judge(ctx, m)
}

func (in *Inbox) judge(ctx context.Context, m *bus.Stored) error {
	p, err := openParcel(m)
	if err != nil {
		in.cfg.Log.Error("leaving a message in the stream", "seq", m.Sequence, "error", err)
		in.mu.Lock()
		defer in.mu.Unlock()
		in.book.parcels[m.Subject] = received{at: m.Ref, keepUntil: m.Expiry().UnixMilli()}
		return nil
	}
	verdicts := make(map[int]verdict)
	for i := range p.Results {
		if verdicts[i], err = in.vet(ctx, p.Runner, &p.Results[i]); err != nil {
			return err
		} else if verdicts[i] == unproven {
			in.cfg.Log.Warn("a pool job's claim is not to be found yet", "job", p.Results[i].JobID, "runner", p.Runner)
			in.reconsider(m)
			return nil
		} else if verdicts[i] == forged {
			in.cfg.Log.Warn("rejected a result from a runner that was not given the job", "job", p.Results[i].JobID, "runner", p.Runner)
		}
	}
	in.accept(p, m.Ref, m.Time, m.Expiry(), verdicts)
	return nil
}

func (in *Inbox) has(m bus.Ref) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.knows(m)
}

func (in *Inbox) knows(m bus.Ref) bool {
	parcel, known := in.book.parcels[m.Subject]
	return !parcel.doubted && (known || m.Sequence <= in.scanned)
}

// taken is Consumed, but not while that may still be on its way to the disk.
func (in *Inbox) taken(jobID string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.book.pending[jobID] == nil && in.book.consumed(jobID)
}

// accept makes the results of a stored parcel pending, by the verdict on each.
func (in *Inbox) accept(p *parcel, at bus.Ref, published, expires time.Time, verdicts map[int]verdict) {
	if in.has(at) {
		return
	}
	arrivals := make([]pending, 0, len(p.Results))
	for i, r := range p.Results {
		epoch := p.Epoch
		switch {
		case verdicts[i] == forged:
			continue
		case verdicts[i] == stray:
			epoch = 0 // which no fence admits
		case in.taken(r.JobID):
			in.cfg.Hooks.Arrived(r)
			in.cfg.Hooks.Consumed(r.Runner, []string{r.JobID}) // its runner may have missed that
			continue
		}
		r = notice.InEpoch(r, epoch)
		arrivals = append(arrivals, pending{
			id: r.JobID, runner: r.Runner, subject: at.Subject, epoch: epoch, seq: at.Sequence, body: &r, cost: notice.CostOf(r),
			lost: r.Cause == codec.Lost, stray: verdicts[i] == stray, sender: r.Sender,
			finishedAt: r.FinishedAt, publishedAt: published.UnixMilli(), expiresAt: expires.UnixMilli(),
		})
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.knows(at) {
		return
	}
	in.book.parcels[at.Subject] = received{at: at}
	for _, arrival := range arrivals {
		// Under the lock, so that whoever sees the job end also finds its result.
		if !arrival.stray && !in.cfg.Hooks.Arrived(*arrival.body) {
			continue
		}
		if arrival.sender == nil && in.book.pending[arrival.id] == nil && in.book.admits(arrival.id, arrival.epoch) {
			in.cfg.Hooks.Delivering()
		}
		in.book.receive(arrival)
		if w := in.waits[arrival.id]; w != nil {
			w.wake()
		}
		if !in.book.admits(arrival.id, arrival.epoch) {
			in.toTidy.Notify()
		}
	}
	for _, e := range p.Offers {
		ours := p.Tenant == in.tenant.Instance
		in.book.install(e, ours)
		if !ours && in.book.offer(e.Delivery) != nil {
			in.expect(in.book.offer(e.Delivery).Holder)
		}
	}
	in.wakeInboxes()
}

func (in *Inbox) receiveLetter(ctx context.Context, m *bus.Stored) error {
	dead, err := openLetter(m)
	if err != nil {
		in.cfg.Log.Error("leaving a message in the stream", "seq", m.Sequence, "error", err)
		return nil
	}
	judged, err := in.vet(ctx, subjects.OriginOf(m.Subject).Writer, &dead.Result)
	if err != nil {
		return err
	} else if judged != rightful { // it can still be adopted
		dead.Epoch = 0
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if judged == forged {
		in.book.rejected = append(in.book.rejected, m.Ref)
	} else {
		in.book.noteLetter(letter{id: dead.JobID, epoch: dead.Epoch, bytes: len(m.Data), expiresAt: m.Expiry().UnixMilli(), copies: []bus.Ref{m.Ref}})
	}
	if judged == forged || in.book.Consumed.has(dead.JobID) || in.book.admits(dead.JobID, dead.Epoch) {
		in.toTidy.Notify()
	}
	return nil
}

// catchUp reads what the feeds may have missed.
func (in *Inbox) catchUp(ctx context.Context) error { return in.scan(ctx, func(*bus.Stored) {}) }

// scan is catchUp, and also shows each message to saw.
func (in *Inbox) scan(ctx context.Context, saw func(*bus.Stored)) error {
	in.mu.Lock()
	results := in.scanned
	letters := in.scannedLetters
	in.mu.Unlock()
	scan := func(stream subjects.Stream, filter string, seq *uint64, receive func(context.Context, *bus.Stored) error) error {
		return in.cfg.Bus.Scan(ctx, stream, filter, *seq, func(m *bus.Stored) (err error) {
			saw(m)
			if err = receive(ctx, m); err == nil {
				*seq = m.Sequence
			}
			return err
		})
	}
	err := scan(subjects.DeadStream, subjects.DeadLetters(in.cfg.Session), &letters, in.receiveLetter)
	if err == nil {
		err = scan(subjects.ResultStream, subjects.Results(in.cfg.Session), &results, in.receive)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.scanned, in.scannedLetters = max(in.scanned, results), max(in.scannedLetters, letters)
	return err
}

// Sync brings the inbox, and then the dead letters, up to date with the streams.
// Where many letters are to be removed, that goes on in the background.
func (in *Inbox) Sync(ctx context.Context) error {
	if err := in.catchUp(ctx); err != nil {
		return err
	}
	_, err := in.tidySome(ctx)
	return err
}

// bodies returns the results themselves, reading back those not in memory.
func (in *Inbox) bodies(ctx context.Context, members []*pending) ([]codec.Result, error) {
	results := make([]codec.Result, len(members))
	stored := &parcel{}
	subject := ""
	for i, p := range members {
		if p.body != nil {
			results[i] = *p.body
			continue
		}
		if subject != p.subject {
			m, err := in.cfg.Bus.Last(ctx, subjects.ResultStream, p.subject)
			stored = (&parcel{})
			subject = p.subject
			if m.Genuine() {
				stored, err = openParcel(m)
			}
			if err != nil {
				return nil, err
			}
		}
		at := stored.find(p.id)
		if at < 0 {
			if in.isAbsent(p.subject) {
				in.mu.Lock()
				in.book.drop(p)
				in.mu.Unlock()
			}
			return nil, codec.Unavailable.Errorf("the result of %s cannot be found in the stream; try again", p.id)
		}
		results[i] = stored.Results[at]
		results[i].Runner = p.runner
		results[i].Sender = p.sender // as they were vetted
	}
	return results, nil
}
