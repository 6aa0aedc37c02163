package main

import (
	"context"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"
)

// workers is how many jobs a peer may run at once.
const workers = 64

// queuedJob is a job as a queue carries it.
type queuedJob struct {
	Ticket  int64  `json:"ticket"`
	Command string `json:"command"`
}

// queue is what asynq and River have in common: a submitter and workers in one
// process, so a result needs no transport back to the submitter.
type queue struct {
	early   bool
	enqueue func(context.Context, queuedJob) error
	// enqueueAll is set if the queue takes many jobs in one call.
	enqueueAll func(context.Context, []queuedJob) error
	tickets    atomic.Int64
	waiting    sync.Map // ticket → chan error
}

// work runs a job, and has store keep its output.
func (q *queue) work(e queuedJob, store func(output []byte) error) error {
	output, err := exec.Command(*shell, "-c", e.Command).CombinedOutput()
	if q.early {
		q.handOver(e, err)
	}
	if err == nil {
		err = store(output)
	}
	q.handOver(e, err)
	return err
}

func (q *queue) handOver(e queuedJob, err error) {
	if done, ok := q.waiting.LoadAndDelete(e.Ticket); ok {
		done.(chan error) <- err
	}
}

// newJob returns a job whose outcome will be sent to done.
func (q *queue) newJob(done chan error) queuedJob {
	e := queuedJob{q.tickets.Add(1), command}
	q.waiting.Store(e.Ticket, done)
	return e
}

func (q *queue) submit(ctx context.Context, done chan error) error {
	return q.enqueue(ctx, q.newJob(done))
}

func (q *queue) group(ctx context.Context, n int) error {
	done := make(chan error, n)
	jobs := make([]queuedJob, n)
	for i := range jobs {
		jobs[i] = q.newJob(done)
	}
	if err := q.enqueueAll(ctx, jobs); err != nil {
		return err
	}
	return collect(ctx, done, n)
}

func (q *queue) opened() opened {
	one := func(ctx context.Context) error {
		done := make(chan error, 1)
		if err := q.submit(ctx, done); err != nil {
			return err
		}
		return collect(ctx, done, 1)
	}
	many := func(ctx context.Context, n int) error {
		done := make(chan error, n)
		if err := repeat(ctx, n, func(ctx context.Context) error { return q.submit(ctx, done) }); err != nil {
			return err
		}
		return collect(ctx, done, n)
	}
	o := opened{one: one, many: many}
	if q.enqueueAll != nil {
		o.group = q.group
	}
	return o
}

func collect(ctx context.Context, done <-chan error, n int) (err error) {
	for ; n > 0 && err == nil; n-- {
		select {
		case err = <-done:
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(time.Minute):
			err = errNotDelivered
		}
	}
	return err
}
