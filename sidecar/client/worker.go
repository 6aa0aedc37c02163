package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Handler does one task. What it returns becomes, as JSON, the job's structured output. An
// error or a panic fails the job. Its context ends, with the cause ErrTaskStopped, when the
// job is stopped, times out or is lost.
type Handler func(ctx context.Context, task *Task) (any, error)

// ErrTaskStopped says that a task's owner no longer waits for its outcome.
var ErrTaskStopped = errors.New("the task was stopped, has timed out, or has lost its lease")

// WorkOptions describe a worker.
type WorkOptions struct {
	Pool string
	// Concurrency is the most tasks that it has at once; by default 1.
	Concurrency int
	// Lease is how long after the worker's death its tasks are lost; by default 30 s.
	Lease time.Duration
	// Drain, once closed, has Work take no more tasks, finish those that it has, and return nil.
	Drain <-chan struct{}
}

// Work takes tasks from a pool and calls handle for each, in a goroutine of its own. It
// keeps their leases, and outlasts a restart of the sidecar or of the server. A drain of the
// sidecar drains the worker too.
//
// When ctx ends, so do the handlers' contexts. Work waits for the handlers, and returns
// ctx's cause. The tasks that they did not complete become lost, so their owners can retry them.
func (c *Client) Work(ctx context.Context, o WorkOptions, handle Handler) error {
	take := codec.WorkTakeParams{Pool: o.Pool, Max: o.Concurrency, LeaseMS: o.Lease.Milliseconds()}
	if err := protocol.Complete(&take); err != nil {
		return err
	}
	if r, onBus := c.transport.(*natsTransport); onBus {
		take.Presence = bus.NewInbox(r.conn)
		presence, err := bus.Answer(r.conn, take.Presence, func([]byte) []byte { return nil })
		if err != nil {
			return r.unreachable(err)
		}
		defer func() { _ = presence.Unsubscribe() }()
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	w := &worker{
		client: c, handle: handle, take: take, fail: fail,
		tasks: map[taskKey]*Task{}, freed: notify.New(), toFinish: make(chan codec.Finish, take.Max),
	}
	// Beats and finishes go on while the handlers wind down.
	lasting, stopLasting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopLasting()
	w.lasting = lasting
	taking, stopTaking := context.WithCancel(ctx)
	defer stopTaking()
	var background, finishing sync.WaitGroup
	background.Go(func() { w.beatAll(lasting) })
	background.Go(func() {
		select {
		case <-o.Drain:
			stopTaking()
		case <-taking.Done():
		}
	})
	finishing.Go(func() { w.finishAll(lasting) })

	w.takeAll(taking, ctx)
	giveUp := context.AfterFunc(ctx, func() { time.AfterFunc(leaveTimeout, stopLasting) })
	defer giveUp()
	w.handlers.Wait()
	close(w.toFinish)
	finishing.Wait()
	stopLasting()
	background.Wait()
	return context.Cause(ctx)
}

// leaveTimeout bounds each thing that a worker still tells its sidecar when it is leaving.
const leaveTimeout = 5 * time.Second

// worker is one call of Work.
type worker struct {
	client  *Client
	handle  Handler
	take    codec.WorkTakeParams    // Max is its concurrency
	fail    context.CancelCauseFunc // ends Work with an error
	lasting context.Context         // ends when Work returns

	handlers sync.WaitGroup
	toFinish chan codec.Finish
	freed    notify.Notifier // there is room for more tasks

	mu sync.Mutex // no other lock is taken under it
	// tasks are those that have been taken, and whose finish has not been answered.
	tasks map[taskKey]*Task
}

// taskKey tells apart two attempts of one job, which a worker may have at once.
type taskKey struct {
	jobID   string
	attempt int
}

// takeAll asks for as many tasks as there is room for, until taking ends.
func (w *worker) takeAll(taking, handling context.Context) {
	for taking.Err() == nil {
		p := w.take
		w.mu.Lock()
		p.Max -= len(w.tasks)
		w.mu.Unlock()
		if p.Max == 0 {
			select {
			case <-w.freed:
			case <-taking.Done():
			}
			continue
		}
		p.WaitMS = longWait.Milliseconds()
		p.RequestID = codec.RandomToken()
		reply, err := callThroughOutage(taking, w.client, codec.OpWorkTake, p)
		if err != nil && taking.Err() != nil { // the sidecar would go on waiting for tasks
			p.Cancel = true
			last, cancel := context.WithTimeout(context.WithoutCancel(handling), leaveTimeout)
			reply, err = Call(last, w.client, codec.OpWorkTake, p)
			cancel()
		}
		if err != nil {
			if !isDraining(err) {
				w.fail(err)
			}
			return
		}
		for _, taken := range reply.Tasks {
			w.start(handling, taken)
		}
	}
}

func (w *worker) start(handling context.Context, taken codec.Task) {
	ctx, stop := context.WithCancelCause(handling)
	task := &Task{Task: taken, client: w.client, lasting: w.lasting, stop: stop}
	key := taskKey{task.JobID, task.Attempt}
	w.mu.Lock()
	w.tasks[key] = task
	w.mu.Unlock()
	w.handlers.Go(func() {
		defer stop(nil)
		data, err := w.callSafely(ctx, task)
		if err != nil && handling.Err() != nil { // the worker is leaving, which is no fault of the task
			w.forget(key)
			return
		}
		finish := codec.Finish{JobID: task.JobID, Attempt: task.Attempt, Data: codec.RawJSON(data), Output: task.takeOutput()}
		if err != nil {
			finish.Error = new(cmp.Or(err.Error(), "the handler failed"))
		}
		// Done here, so that one task's large data does not hold up the finishes of others.
		if err := w.client.sendAhead(w.lasting, &finish); err != nil {
			w.fail(err)
			w.forget(key)
			return
		}
		w.toFinish <- finish
	})
}

func (w *worker) callSafely(ctx context.Context, task *Task) (data []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			_, _ = task.Write(debug.Stack()) // the error is reported without it
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	value, err := w.handle(ctx, task)
	if err != nil || value == nil {
		return nil, err
	}
	return json.Marshal(value)
}

// forget makes room for other tasks.
func (w *worker) forget(keys ...taskKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range keys {
		delete(w.tasks, key)
	}
	w.freed.Notify()
}

// finishAll sends finishes until there are no more. Those that come during one request share the next.
func (w *worker) finishAll(ctx context.Context) {
	for first := range w.toFinish {
		finishes := []codec.Finish{first}
		for len(w.toFinish) > 0 {
			finishes = append(finishes, <-w.toFinish)
		}
		// A refusal needs no answer: the task has ended in another way, or its lease will run out.
		if _, err := w.client.Finish(ctx, finishes...); err != nil {
			w.fail(err)
		}
		keys := make([]taskKey, len(finishes))
		for i, finish := range finishes {
			keys[i] = taskKey{finish.JobID, finish.Attempt}
		}
		w.forget(keys...)
	}
}

// beatAll renews every lease and sends the tasks' output, until ctx ends. It does so at
// least each second, because the answer is also how a worker hears of a stop.
func (w *worker) beatAll(ctx context.Context) {
	const perID = 32 // bytes
	lease := protocol.Millis(w.take.LeaseMS)
	ticker := time.NewTicker(min(lease/4, time.Second))
	defer ticker.Stop()
	var sending sync.WaitGroup
	defer sending.Wait()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		w.mu.Lock()
		tasks := maps.Clone(w.tasks)
		w.mu.Unlock()
		byAttempt := map[int][]string{}
		for key := range tasks {
			byAttempt[key.attempt] = append(byAttempt[key.attempt], key.jobID)
		}
		for attempt, all := range byAttempt {
			for jobIDs := range slices.Chunk(all, w.client.pieceSize()/perID) {
				w.beat(ctx, codec.WorkBeatParams{IDs: jobIDs, Attempt: attempt}, tasks)
			}
		}
		for _, task := range tasks {
			if task.hasOutputToSend() {
				sending.Go(func() { _ = task.sendOutput() }) // it fails only if the beats do too
			}
		}
	}
}

// beat renews leases. Through an outage it tries for as long as one lasts; then they are all over.
func (w *worker) beat(ctx context.Context, p codec.WorkBeatParams, tasks map[taskKey]*Task) {
	ctx, cancel := context.WithTimeout(ctx, protocol.Millis(w.take.LeaseMS))
	defer cancel()
	reply, err := callThroughOutage(ctx, w.client, codec.OpWorkBeat, p)
	if err != nil {
		reply = &codec.WorkBeatReply{Stop: p.IDs}
	}
	for _, id := range reply.Stop {
		if task := tasks[taskKey{id, p.Attempt}]; task != nil {
			task.stop(ErrTaskStopped)
		}
	}
}

// callThroughOutage is Call, which it repeats for as long as the sidecar or the server is away.
func callThroughOutage[P, R any](ctx context.Context, c *Client, op codec.Op[P, R], params P) (*R, error) {
	policy := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(50*time.Millisecond), backoff.WithMaxInterval(time.Second), backoff.WithMaxElapsedTime(0))
	return backoff.RetryWithData(func() (*R, error) {
		reply, err := Call(ctx, c, op, params)
		if err != nil && (!isTransient(err) || isDraining(err) || c.busIsClosed()) {
			return nil, backoff.Permanent(err)
		}
		return reply, err
	}, backoff.WithContext(policy, ctx))
}

func isDraining(err error) bool { return *codec.AsError(err) == *protocol.ErrDraining }

func (c *Client) busIsClosed() bool {
	r, onBus := c.transport.(*natsTransport)
	return onBus && r.conn.IsClosed()
}
