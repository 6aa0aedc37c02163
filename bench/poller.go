package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

// poller reads results from the store of a system that does not announce them. It asks for
// all waiting jobs together, since a loop for each would swamp the store.
type poller[ID comparable] struct {
	// finished returns the stored output of those jobs that have completed.
	finished func(context.Context, []ID) (map[ID]string, error)

	mu      sync.Mutex
	waiting []waiter[ID] // oldest first
	running bool
}

type waiter[ID comparable] struct {
	id   ID
	done chan<- error
}

// wait returns once it has read the result of each job.
func (p *poller[ID]) wait(ctx context.Context, ids ...ID) error {
	done := make(chan error, len(ids))
	p.mu.Lock()
	for _, id := range ids {
		p.waiting = append(p.waiting, waiter[ID]{id, done})
	}
	if !p.running {
		p.running = true
		go p.run(context.WithoutCancel(ctx))
	}
	p.mu.Unlock()
	return collect(ctx, done, len(ids))
}

func (p *poller[ID]) run(ctx context.Context) {
	const page = 256
	for pause := *poll; ; {
		time.Sleep(pause)
		ids := p.oldest(page)
		if ids == nil {
			return
		}
		outputs, err := p.finished(ctx, ids)
		p.deliver(outputs, err)
		switch {
		case len(outputs) == page:
			pause = 0
		case len(ids) > poolInFlight: // a group, for which the workers' CPU matters more than a quick answer
			pause = 20 * *poll
		default:
			pause = *poll
		}
	}
}

// oldest returns up to n waiting jobs. If there is none, the caller must stop running.
func (p *poller[ID]) oldest(n int) (ids []ID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.waiting[:min(n, len(p.waiting))] {
		ids = append(ids, w.id)
	}
	p.running = ids != nil
	return ids
}

// deliver ends the waits that have an output, or all of them after an error.
func (p *poller[ID]) deliver(outputs map[ID]string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(w waiter[ID]) bool {
		output, found := outputs[w.id]
		if !found && err == nil {
			return false
		}
		w.done <- checkOutput(output, err)
		return true
	})
}

// opened returns the system, given a function that stores n jobs.
func (p *poller[ID]) opened(enqueue func(ctx context.Context, n int) ([]ID, error)) opened {
	many := func(ctx context.Context, n int) error {
		ids, err := enqueue(ctx, n)
		if err != nil {
			return err
		}
		return p.wait(ctx, ids...)
	}
	return opened{many: many, one: func(ctx context.Context) error { return many(ctx, 1) }}
}
