package worker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
)

const (
	// minWait is how long even a take with no wait_ms gives the queue to answer.
	minWait = 500 * time.Millisecond
	// claimTimeout bounds the claims of one take. The queue hands out the rest again.
	claimTimeout = 10 * time.Second
)

// errRepeated ends a take whose request has come again.
var errRepeated = errors.New("the request was repeated")

// Taker takes tasks from pools for the workers of this sidecar, when they ask. It claims
// them as a Worker claims commands, and leaves their leases to the runner.
type Taker struct {
	worker *Worker
	leases runner.Leases

	mu     sync.Mutex // no other lock is taken under it
	queues map[string]*pool.Queue
	calls  map[string]*takeCall // those in progress, by key
}

type takeCall struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
}

// NewTaker returns a Taker, which must be closed.
func NewTaker(w *Worker) *Taker {
	return &Taker{worker: w, leases: w.cfg.Runner.Leases(), queues: map[string]*pool.Queue{}, calls: map[string]*takeCall{}}
}

// Close leaves the pools.
func (t *Taker) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, queue := range t.queues {
		queue.Close()
	}
}

// Take waits for tasks, and returns as many as fit in maxBytes. p.RequestID is the take's
// key, and must be set. A repeat gets those of its tasks that have not ended, if there are any.
func (t *Taker) Take(ctx context.Context, p *codec.WorkTakeParams, maxBytes int) ([]codec.Task, error) {
	p.LeaseMS = min(p.LeaseMS, job.Forever.Milliseconds())
	call, end := t.begin(ctx, p.RequestID)
	defer end()
	tasks := t.leases.HandOut(p.RequestID)
	if len(tasks) > 0 || p.Cancel {
		return tasks, nil
	}
	queue, err := t.queue(call, p.Pool)
	if err != nil {
		return nil, err
	}
	defer t.worker.reporter.noteTake(p.Pool)()
	accepting := t.worker.cfg.Accepting
	waiting, cancel := context.WithTimeout(call, max(minWait, protocol.Millis(p.WaitMS)))
	defer cancel()
	defer context.AfterFunc(accepting, cancel)()
	for len(tasks) == 0 && waiting.Err() == nil && accepting.Err() == nil {
		if err := t.acquire(waiting, queue, p, maxBytes); err != nil {
			return nil, err
		}
		tasks = t.leases.HandOut(p.RequestID)
	}
	switch {
	case t.worker.cfg.Tasks.Context().Err() != nil: // the repeat finds them, at the next sidecar
		return nil, codec.Unavailable.Errorf("the sidecar is leaving")
	case errors.Is(context.Cause(call), errRepeated):
		return []codec.Task{}, nil
	case ctx.Err() != nil:
		t.leases.HandBack(p.RequestID)
		return nil, ctx.Err()
	case len(tasks) == 0 && accepting.Err() != nil:
		return nil, protocol.ErrDraining
	}
	return tasks, nil
}

// begin ends the call in progress that has the same key, if there is one, and waits for it.
func (t *Taker) begin(ctx context.Context, key string) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	call := &takeCall{cancel: cancel, done: make(chan struct{})}
	t.mu.Lock()
	earlier := t.calls[key]
	t.calls[key] = call
	t.mu.Unlock()
	if earlier != nil {
		earlier.cancel(errRepeated)
		<-earlier.done
	}
	return ctx, func() {
		cancel(nil)
		close(call.done)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.calls[key] == call {
			delete(t.calls, key)
		}
	}
}

// queue returns a pool's queue of tasks, and joins it the first time.
func (t *Taker) queue(ctx context.Context, name string) (*pool.Queue, error) {
	t.mu.Lock()
	queue := t.queues[name]
	t.mu.Unlock()
	if queue != nil {
		return queue, nil
	}
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	queue, err := pool.Join(ctx, t.worker.cfg.Bus, pool.Name{Pool: name, ForWorkers: true}, t.worker.name)
	if err == nil {
		err = t.worker.reporter.enroll(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if first := t.queues[name]; first != nil { // another call was quicker
		queue.Close()
		return first, nil
	}
	t.queues[name] = queue
	return queue, nil
}

// acquire gives the take those tasks that were handed back, or else waits once for the queue
// and claims what it delivers. The take may have none afterwards.
func (t *Taker) acquire(ctx context.Context, queue *pool.Queue, p *codec.WorkTakeParams, maxBytes int) error {
	cfg := &t.worker.cfg
	reply := replySize{maxTasks: p.Max, maxBytes: maxBytes}
	reassigned, handedBack := t.leases.Reassign(p.RequestID, p.Pool, p.LeaseMS, reply.add)
	if reassigned > 0 {
		return nil
	}
	room := cfg.Settings.MaxLeased - t.leases.Count()
	if room <= 0 {
		return codec.ResourceExhausted.Errorf("this session's workers have %d tasks, which is the limit (max_leased)", cfg.Settings.MaxLeased)
	}
	if err := cfg.Disk.Check(ctx); err != nil {
		return err
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	cfg.Tasks.Go(func() {
		select {
		case <-handedBack:
			cancel()
		case <-waiting.Done():
		}
	})
	messages, err := queue.Take(waiting, min(p.Max, room))
	if err != nil && waiting.Err() == nil {
		return err
	}

	if len(messages) > 0 && t.hasLeft(p.Presence) {
		for _, message := range messages {
			message.PutBack(cfg.Tasks.Context(), 0)
		}
		return codec.Unavailable.Errorf("nobody is subscribed to %s, the presence of this take", p.Presence)
	}

	// The claims go out together, and the records share a sync.
	claiming, stop := context.WithTimeout(cfg.Tasks.Context(), claimTimeout)
	defer stop()
	var claims sync.WaitGroup
	for _, message := range messages {
		if !reply.add(len(message.Data)) {
			message.PutBack(cfg.Tasks.Context(), 0)
			continue
		}
		claims.Go(func() {
			err := t.worker.take(claiming, message, &job.Lease{LengthMS: p.LeaseMS, Take: p.RequestID})
			cfg.Tasks.Go(func() { t.worker.settle(cfg.Tasks.Context(), message, err) })
		})
	}
	claims.Wait()
	return nil
}

// hasLeft reports whether the worker with that presence, which may be empty, is known to be gone.
func (t *Taker) hasLeft(presence string) bool {
	if presence == "" {
		return false
	}
	_, err := bus.Probe(t.worker.cfg.Tasks.Context(), t.worker.cfg.Bus.Conn, presence, nil)
	return errors.Is(err, nats.ErrNoResponders)
}

// replySize keeps the answer to a take within its limits.
type replySize struct {
	tasks, maxTasks int
	bytes, maxBytes int
}

// add counts a task of the given size, and reports whether it fits. The first always does.
func (s *replySize) add(size int) bool {
	const otherFields = 256
	size += size/4 + otherFields
	if s.tasks == s.maxTasks || (s.tasks > 0 && s.bytes+size > s.maxBytes) {
		return false
	}
	s.tasks++
	s.bytes += size
	return true
}
