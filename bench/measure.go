package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// work is one piece of what is being measured.
type work func(context.Context) error

// Load says how work is repeated in one turn: for a time, and at least once.
type Load struct {
	InFlight int
	For      time.Duration
	// Lead is done first and not timed, since the other contenders have left the caches cold.
	Lead int
	// Burst, if set, makes a piece of a system's work that many jobs, all submitted before any is waited for.
	Burst int
	// Grouped lets a system submit a burst in one call.
	Grouped bool
}

// Turn is what one turn did.
type Turn struct {
	Millis  []float64
	Elapsed time.Duration
	// Burst is the jobs in each piece of work, if it was a burst.
	Burst int
}

func (l Load) apply(ctx context.Context, do work) (turn Turn, err error) {
	for range l.Lead {
		if err := do(ctx); err != nil {
			return turn, err
		}
	}
	var mu sync.Mutex
	workers, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for range max(1, l.InFlight) {
		workers.Go(func() error {
			for more := true; more && ctx.Err() == nil; more = time.Since(began) < l.For {
				sent := time.Now()
				if err := do(ctx); err != nil {
					return err
				}
				took := millis(time.Since(sent))
				mu.Lock()
				turn.Millis = append(turn.Millis, took)
				mu.Unlock()
			}
			return ctx.Err()
		})
	}
	err = workers.Wait()
	turn.Elapsed = time.Since(began)
	turn.Burst = l.Burst
	return turn, err
}

// repeat does n pieces of work, inFlight at a time.
func repeat(ctx context.Context, n int, do work) error { return repeatAt(ctx, inFlight, n, do) }

// repeatAt does n pieces of work, atOnce at a time.
func repeatAt(ctx context.Context, atOnce, n int, do work) error {
	turns := make(chan struct{}, n)
	for range n {
		turns <- struct{}{}
	}
	close(turns)
	workers, ctx := errgroup.WithContext(ctx)
	for range min(atOnce, n) {
		workers.Go(func() error {
			for range turns {
				if err := do(ctx); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return workers.Wait()
}

// contender is one way of doing the work being measured.
type contender struct {
	name string
	take func(context.Context, Load) (Turn, error)
}

// doing returns a contender that works in this process.
func doing(name string, do work) contender {
	return contender{name, func(ctx context.Context, l Load) (Turn, error) { return l.apply(ctx, do) }}
}

// after returns the contender with something untimed before each turn.
func (c contender) after(prepare work) contender {
	return contender{c.name, func(ctx context.Context, l Load) (Turn, error) {
		if err := prepare(ctx); err != nil {
			return Turn{}, err
		}
		return c.take(ctx, l)
	}}
}

// result is a contender's turns. The rest is known of systems only.
type result struct {
	name  string
	turns []Turn

	durable              bool
	cpuPerJob            time.Duration
	syncsPerJob          float64
	ownMemory, itsMemory int64 // of the submitter, and of the other processes
}

// compare gives each contender a turn in each round, and starts every round with another.
func compare(ctx context.Context, rounds int, l Load, contenders ...contender) ([]*result, error) {
	// What a system puts off until after its turn should not fall into the next one's.
	const pause = 10 * time.Millisecond
	results := make([]*result, len(contenders))
	for i, c := range contenders {
		results[i] = &result{name: c.name}
	}
	for round := range rounds {
		for place := range contenders {
			i := (round + place) % len(contenders)
			turn, err := contenders[i].take(ctx, l)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", contenders[i].name, err)
			}
			results[i].turns = append(results[i].turns, turn)
			time.Sleep(pause)
		}
	}
	return results, nil
}

func (r *result) times() (all []float64) {
	for _, turn := range r.turns {
		all = append(all, turn.Millis...)
	}
	return all
}

func (r *result) p50() float64 { return quantile(r.times(), 0.5) }
func (r *result) p99() float64 { return quantile(r.times(), 0.99) }

// tooFew says that there are not enough times for a p99.
func (r *result) tooFew() bool { return len(r.times()) < 100 }

// medians returns each round's median time.
func (r *result) medians() (all []float64) {
	for _, turn := range r.turns {
		all = append(all, quantile(turn.Millis, 0.5))
	}
	return all
}

// rates returns each round's jobs a second.
func (r *result) rates() (all []float64) {
	for _, turn := range r.turns {
		all = append(all, float64(max(1, turn.Burst)*len(turn.Millis))/turn.Elapsed.Seconds())
	}
	return all
}

func (r *result) rate() float64 { return quantile(r.rates(), 0.5) }

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	place := q * float64(len(sorted)-1)
	low := int(place)
	return sorted[low] + (place-float64(low))*(sorted[min(low+1, len(sorted)-1)]-sorted[low])
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
func mebibytes(bytes int64) float64  { return float64(bytes) / (1 << 20) }
