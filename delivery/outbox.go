package delivery

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Source is a runner's durable record of ended jobs: the outbox proper.
type Source interface {
	// Result returns a NotFound error for a job that has been erased.
	Result(jobID string) (codec.Result, error)
	// Published notes that JetStream has the result.
	Published(jobID string)
	// Handed notes that the runner no longer answers for the result.
	Handed(jobID string)
	// Consumed reports whether the owner has said that it took the result.
	Consumed(jobID string) bool
	// Kept is as in Hooks.
	Kept(jobID string, dead bool)
}

// OutboxConfig describes an Outbox.
type OutboxConfig struct {
	Bus    *bus.Bus
	Runner string
	Source Source
	// Local returns the inbox of an owner that this process serves, or nil.
	Local                      func(owner string) *Inbox
	AbsentAfter, DeadRetention time.Duration
	// Busy is called with +1 and -1 around each stretch of work.
	Busy func(change int)
	Log  *slog.Logger
}

// Item is the result of one ended job.
type Item struct {
	JobID string
	// Owner is an address, or the bare name of one of this runner's own jobs.
	Owner       string
	Epoch       uint64
	PublishedAt int64 // Unix ms; 0 if it has not been
	// New says that the job has only just ended, so no copy of its result exists.
	New bool

	parcel bus.Ref // where this sidecar published it
	resent bool    // its owner lacked the first copy
}

// Outbox publishes a runner's results, and answers for each until its owner is
// seen alive or it is a dead letter. No owner can hold up another.
type Outbox struct {
	cfg     OutboxConfig
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup

	mu     sync.Mutex
	lanes  map[string]*lane  // by owner
	vigils map[string]*vigil // by owner
}

// lane is the results that wait to be published to one owner.
type lane struct {
	queue        []Item
	posted, sent int
	progress     chan struct{}
	// refusal is why the last attempt failed, if waiting alone may not cure that.
	refusal error
}

// refusalPause is how long a lane waits before it tries again what was refused.
const refusalPause = 2 * time.Second

// NewOutbox returns an outbox, which must be closed.
func NewOutbox(cfg OutboxConfig) *Outbox {
	o := &Outbox{cfg: cfg, lanes: map[string]*lane{}, vigils: map[string]*vigil{}}
	o.life, o.end = context.WithCancel(context.Background())
	return o
}

// Close stops all work. What is unfinished is still in the Source.
func (o *Outbox) Close() {
	o.mu.Lock()
	o.end()
	o.mu.Unlock()
	o.workers.Wait()
}

// spawn runs work in the background. The caller holds the lock.
func (o *Outbox) spawn(work func()) {
	if o.life.Err() == nil {
		o.cfg.Busy(+1)
		o.workers.Go(func() {
			defer o.cfg.Busy(-1)
			work()
		})
	}
}

func (o *Outbox) address(owner string) string {
	if ids.IsJob(owner) {
		return subjects.Address(owner, o.cfg.Runner)
	}
	return owner
}

// Post takes on a result. It does not block.
func (o *Outbox) Post(item Item) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if item.PublishedAt != 0 {
		o.watch(item)
		return
	}
	l := o.lanes[item.Owner]
	if l == nil {
		l = &lane{progress: make(chan struct{})}
		o.lanes[item.Owner] = l
		o.spawn(func() { o.drain(item.Owner, l) })
	}
	l.queue = append(l.queue, item)
	l.posted++
}

// Flush waits until what was posted for owner so far is published, or for every
// owner if that is empty. It gives up when ctx ends, the bus is down, or a result is refused.
func (o *Outbox) Flush(ctx context.Context, owner string) {
	goals := map[*lane]int{}
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, l := range o.lanes {
		if owner == "" || name == owner {
			goals[l] = l.posted
		}
	}
	for l, goal := range goals {
		for link := o.cfg.Bus.ConnContext(); l.sent < goal && l.refusal == nil && ctx.Err() == nil && o.cfg.Bus.Conn.IsConnected(); link = o.cfg.Bus.ConnContext() {
			progress := l.progress
			o.mu.Unlock()
			select {
			case <-progress:
			case <-link.Done():
			case <-ctx.Done():
			}
			o.mu.Lock()
		}
	}
}

// Unpublished returns how many of owner's results JetStream does not have yet,
// or everyone's if owner is empty.
func (o *Outbox) Unpublished(owner string) (count int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, l := range o.lanes {
		if owner == "" || name == owner {
			count += len(l.queue)
		}
	}
	return count
}

// Refusal returns why some result cannot be published, or nil if none is refused.
func (o *Outbox) Refusal() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, l := range o.lanes {
		if l.refusal != nil {
			return l.refusal
		}
	}
	return nil
}

// drain publishes whatever has piled up while the last write was under way. A
// result leaves the lane only when JetStream has it, or its job has been erased.
func (o *Outbox) drain(owner string, l *lane) {
	for o.life.Err() == nil {
		runtime.Gosched() // a job that is about to be posted can share the write
		o.mu.Lock()
		queue := l.queue
		if len(queue) == 0 {
			delete(o.lanes, owner)
		}
		o.mu.Unlock()
		if len(queue) == 0 {
			return
		}
		used, err := o.publish(queue)
		o.advance(l, used, err)
		if err != nil {
			select {
			case <-time.After(refusalPause):
			case <-o.life.Done():
			}
		}
	}
}

// advance takes the results of one attempt off the lane. If they were refused it
// puts them at the back, so that they do not hold up the others for good.
func (o *Outbox) advance(l *lane, used int, refusal error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	tried := l.queue[:used]
	l.queue = l.queue[used:]
	if refusal == nil {
		l.sent += used
	} else {
		for _, item := range tried {
			item.New = false // part of it may be stored
			l.queue = append(l.queue, item)
		}
		if l.refusal == nil && o.life.Err() == nil {
			o.cfg.Log.Error("cannot publish a result; it will be tried again", "job", tried[0].JobID, "error", refusal)
		}
	}
	l.refusal = refusal
	close(l.progress)
	l.progress = make(chan struct{})
}

// publish sends one parcel from the front of queue, and returns how many items it used.
func (o *Outbox) publish(queue []Item) (used int, err error) {
	owner := queue[0].Owner
	p := newParcel(o.address(owner), queue[0].Epoch, o.cfg.Runner)
	resent := map[string]bool{}
	for ; used < len(queue) && queue[used].Epoch == p.Epoch; used++ {
		r, err := o.cfg.Source.Result(queue[used].JobID)
		if codec.NotFound.Is(err) {
			continue
		}
		if err != nil && used == 0 {
			return 1, fmt.Errorf("cannot read the result of %s: %w", queue[0].JobID, err)
		}
		if err != nil || !p.add(o.cfg.Bus, r) {
			break
		}
		resent[r.JobID] = queue[used].resent
	}
	if len(p.Results) == 0 {
		return used, nil
	}
	in := o.cfg.Local(owner)
	if in != nil && !slices.ContainsFunc(queue[:used], func(item Item) bool { return !item.New }) {
		in.awaitCallers(p)
		p.Offers = in.promise(p)
		p.Tenant = in.tenant.Instance
	}
	at, err := p.publish(o.life, o.cfg.Bus, o.cfg.DeadRetention)
	if err != nil {
		return used, fmt.Errorf("cannot publish the result of %s: %w", p.Results[0].JobID, err)
	}
	fault.At(fault.BatchPublished)
	if in != nil {
		// The feed brings it too, but perhaps only after Flush has returned.
		in.accept(p, at, time.Now(), time.Now().Add(o.cfg.DeadRetention), nil)
	}
	for _, r := range p.Results {
		if in != nil && !in.Closed() {
			o.cfg.Source.Handed(r.JobID)
		} else {
			o.cfg.Source.Published(r.JobID)
			o.Post(Item{JobID: r.JobID, Owner: owner, Epoch: p.Epoch, PublishedAt: now(), parcel: at, resent: resent[r.JobID]})
		}
	}
	return used, nil
}
