package delivery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Source is a runner's durable record of ended jobs. An Outbox keeps nothing on
// disk itself: after a restart, the runner posts its unfinished items again.
type Source interface {
	// Result returns a job's result, or a NotFound error if the job has been erased.
	Result(jobID string) (codec.Result, error)
	// Published records that JetStream has stored the result.
	Published(jobID string)
	// Handed records that the runner is no longer responsible for the result: its
	// owner has it, or it is a dead letter.
	Handed(jobID string)
	// Consumed reports whether the owner has said that it consumed the result.
	Consumed(jobID string) bool
	// Kept is like Hooks.Kept.
	Kept(jobID string, dead bool)
}

// OutboxConfig describes an Outbox.
type OutboxConfig struct {
	Bus *bus.Bus
	// Runner is the session whose sidecar runs the jobs.
	Runner string
	Source Source
	// Shipper may be nil, if results point to no files.
	Shipper Shipper
	// Local returns the inbox of an owner that this sidecar serves, or nil.
	Local func(owner string) *Inbox
	// AbsentAfter is how long an owner may be away before its results become dead letters.
	AbsentAfter time.Duration
	// DeadRetention is how long results and dead letters stay in the streams.
	DeadRetention time.Duration
	// Busy is called with +1 when background work starts, and with -1 when it ends.
	Busy func(change int)
	Log  *slog.Logger
}

// address returns the address of an Item's owner.
func (c *OutboxConfig) address(owner string) string {
	if ids.IsJob(owner) {
		return subjects.Address(owner, c.Runner)
	}
	return owner
}

// Item stands for the result of one ended job.
type Item struct {
	JobID string
	// Owner is a session's address, or the id of one of this runner's own jobs.
	Owner string
	Epoch uint64
	// PublishedAt is when JetStream stored the result, in Unix ms, or 0 if it has not.
	PublishedAt int64
	// New says that the job has only just ended, so no copy of its result can exist.
	New bool
	// AfterEvents says that the job has had events.
	AfterEvents bool

	ref    bus.Ref // its message, if this sidecar published it
	resent bool    // it is a second copy, because the owner lacked the first
}

// Outbox publishes a runner's results. It then watches each one until its owner has
// it or it is a dead letter (see confirmer). Each owner has its own queue and
// goroutine, so that one cannot delay another.
type Outbox struct {
	cfg       OutboxConfig
	workers   *workerGroup
	confirmer *confirmer

	mu        sync.Mutex
	queues    map[string]*ownerQueue // by owner; an entry exists while its goroutine runs
	shipments map[string]*shipment   // by job id
}

// ownerQueue is the results that wait to be published to one owner.
type ownerQueue struct {
	items []Item
	// posted and sent count the items that were ever added and published, for Flush.
	posted, sent int
	progress     broadcast // woken after each attempt
	// refusal is why the last attempt failed. Outages are retried inside an attempt,
	// so this is an error that waiting alone may not cure.
	refusal error
}

// refusalBackoff is the pause after an attempt that failed.
const refusalBackoff = 2 * time.Second

// fullBackoff is the pause after one that found no room, which an owner may be about to make.
const fullBackoff = 250 * time.Millisecond

// NewOutbox returns an Outbox, which must be closed.
func NewOutbox(cfg OutboxConfig) *Outbox {
	o := &Outbox{cfg: cfg, workers: newWorkerGroup(cfg.Busy), queues: map[string]*ownerQueue{}, shipments: map[string]*shipment{}}
	o.confirmer = &confirmer{cfg: cfg, workers: o.workers, resend: o.Post, byOwner: map[string]*unconfirmedList{}}
	return o
}

// Close stops all work, and waits for it. Whatever is unfinished is still in the Source.
func (o *Outbox) Close() { o.workers.close() }

// Post has a result published, or only confirmed if it already has been published.
// It does not block.
func (o *Outbox) Post(item Item) {
	if item.PublishedAt != 0 {
		o.confirmer.add(item)
		return
	}
	if o.cfg.Shipper != nil && o.cfg.Shipper.MayBeLarge(item.JobID) {
		o.ship(item)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.enqueue(item)
}

// enqueue adds an item to its owner's queue. The caller holds the lock.
func (o *Outbox) enqueue(item Item) {
	q := o.queues[item.Owner]
	if q == nil {
		q = &ownerQueue{}
		o.queues[item.Owner] = q
		o.workers.start(func(ctx context.Context) { o.drain(ctx, item.Owner, q) })
	}
	q.items = append(q.items, item)
	q.posted++
}

// Flush waits until everything posted so far for owner is published, or for every
// owner if that is empty. It gives up when ctx ends, when the connection is down,
// or when a result is refused.
func (o *Outbox) Flush(ctx context.Context, owner string) {
	o.awaitShipments(ctx, owner)
	goals := map[*ownerQueue]int{}
	o.mu.Lock()
	for name, q := range o.queues {
		if owner == "" || name == owner {
			goals[q] = q.posted
		}
	}
	o.mu.Unlock()
	for q, goal := range goals {
		o.awaitSent(ctx, q, goal)
	}
}

func (o *Outbox) awaitSent(ctx context.Context, q *ownerQueue, goal int) {
	for {
		connection := o.cfg.Bus.ConnContext() // taken first, so that no disconnect is missed
		o.mu.Lock()
		done := q.sent >= goal || q.refusal != nil
		progress := q.progress.wait()
		o.mu.Unlock()
		if done || !o.cfg.Bus.Conn.IsConnected() {
			return
		}
		select {
		case <-progress:
		case <-connection.Done():
		case <-ctx.Done():
			return
		}
	}
}

// Unpublished returns how many of owner's results JetStream does not have yet,
// or how many of everyone's if owner is empty.
func (o *Outbox) Unpublished(owner string) (count int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, q := range o.queues {
		if owner == "" || name == owner {
			count += len(q.items)
		}
	}
	for _, s := range o.shipments {
		if owner == "" || s.owner == owner {
			count++
		}
	}
	return count
}

// Unconfirmed returns how many published results owner is not yet known to have.
func (o *Outbox) Unconfirmed(owner string) int { return o.confirmer.count(owner) }

// Refusal returns why some result cannot be published, or nil if none is refused.
func (o *Outbox) Refusal() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, q := range o.queues {
		if q.refusal != nil {
			return q.refusal
		}
	}
	return nil
}

// drain publishes an owner's queue until it is empty. The results that are posted
// during one write share the next. A result leaves the queue only when JetStream has
// it, or its job has been erased.
func (o *Outbox) drain(ctx context.Context, owner string, q *ownerQueue) {
	for ctx.Err() == nil {
		o.mu.Lock()
		items := q.items
		if len(items) == 0 {
			delete(o.queues, owner)
			o.mu.Unlock()
			return
		}
		o.mu.Unlock()

		tried, err := o.publish(ctx, items)
		isFirstFailure := o.finishAttempt(q, tried, err)
		if isFirstFailure && ctx.Err() == nil {
			o.cfg.Log.Error("cannot publish a result; it will be tried again", "job", items[0].JobID, "error", err)
		}
		if err != nil {
			backoff := refusalBackoff
			if errors.Is(err, bus.ErrFull) {
				backoff = fullBackoff
			}
			select {
			case <-time.After(backoff):
			case <-ctx.Done():
			}
		}
	}
}

// finishAttempt takes the items that were tried off the front of the queue. If they
// were refused it puts them at the back, so that they do not block the others. It
// reports whether this attempt failed and the one before did not.
func (o *Outbox) finishAttempt(q *ownerQueue, tried int, refusal error) (isFirstFailure bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	front := q.items[:tried]
	switch {
	case refusal == nil:
		q.items = q.items[tried:]
		q.sent += tried
	case errors.Is(refusal, bus.ErrFull): // the others would fare no better, so the order is kept
		for i := range front {
			front[i].New = false
		}
	default:
		q.items = q.items[tried:]
		for _, item := range front {
			item.New = false // a copy may have been stored all the same
			q.items = append(q.items, item)
		}
	}
	isFirstFailure = refusal != nil && q.refusal == nil
	q.refusal = refusal
	q.progress.wake()
	return isFirstFailure
}

// publish sends one message with results from the front of items, which all have
// the same owner. It returns how many of the items it tried.
func (o *Outbox) publish(ctx context.Context, items []Item) (tried int, err error) {
	m, tried, err := o.buildMessage(items)
	if err != nil || len(m.Results) == 0 {
		return tried, err
	}
	items = items[:tried]
	local := o.cfg.Local(items[0].Owner)
	if local != nil && !slices.ContainsFunc(items, func(item Item) bool { return !item.New }) {
		m.Offers = local.dispatcher.inlineOffers(m)
		m.Sidecar = local.self.Instance
	}
	ref, err := m.publish(ctx, o.cfg.Bus, o.cfg.DeadRetention)
	if err != nil {
		return tried, fmt.Errorf("cannot publish the result of %s: %w", m.Results[0].JobID, err)
	}
	fault.At(fault.BatchPublished)
	if local != nil {
		// The feed brings it too, but perhaps only after Flush has returned.
		local.receiver.acceptOwn(m, ref, o.cfg.DeadRetention)
	}
	for _, item := range items {
		switch {
		case m.find(item.JobID) < 0: // its job has been erased
		case local != nil && !local.Closed():
			o.cfg.Source.Handed(item.JobID)
		default:
			o.cfg.Source.Published(item.JobID)
			o.confirmer.add(Item{JobID: item.JobID, Owner: item.Owner, Epoch: m.Epoch, PublishedAt: nowMS(), AfterEvents: item.AfterEvents, ref: ref, resent: item.resent})
		}
	}
	return tried, nil
}

// buildMessage fills a message from the front of items, for as long as they have the
// same epoch and fit. It returns how many it used, counting those of erased jobs.
func (o *Outbox) buildMessage(items []Item) (m *resultMessage, used int, err error) {
	m = newResultMessage(o.cfg.address(items[0].Owner), items[0].Epoch, o.cfg.Runner)
	for ; used < len(items) && items[used].Epoch == m.Epoch; used++ {
		result, err := o.cfg.result(items[used].JobID)
		if codec.NotFound.Is(err) {
			continue
		}
		if err != nil && used == 0 {
			return nil, 1, fmt.Errorf("cannot read the result of %s: %w", items[0].JobID, err)
		}
		if err != nil || !m.add(result, o.cfg.Bus.MaxBody()) {
			break // this item is the first of the next attempt
		}
		m.AfterEvents = m.AfterEvents || items[used].AfterEvents
	}
	return m, used, nil //nolint:nilerr // the next attempt reports it
}
