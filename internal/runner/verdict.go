package runner

import (
	"context"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/store"
)

// These end a job of which no process will ever tell.

// Conclude gives a job that was to run elsewhere the owner's own verdict, unless
// its result has come. One that comes later is only noted.
func (r *Runner) Conclude(id string, outcome codec.Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.active[id]
	if a == nil || a.phase != elsewhere {
		return nil
	}
	rec, err := r.store.Update(id, &store.Text{}, func(rec *store.Record) bool {
		rec.Status = outcome.Status()
		rec.Outcome = &outcome
		rec.FinishedAt = now()
		rec.Judged = !a.daemon
		rec.ExpiresAt = r.expireIn(r.cfg.Settings.DeadRetention + expirySlack)
		if a.daemon {
			rec.EditDaemon().Life = codec.RandomToken()
		}
		return true
	})
	if err == nil && a.daemon {
		err = r.notice(rec, keeper.Event{Kind: codec.DaemonExited, Outcome: outcome, Restarts: rec.Daemon.Restarts, StartedAt: rec.StartedAt, At: now()})
	}
	// Synced before it is published, or after a power cut the real result would pass for the first.
	if err == nil {
		err = r.store.Sync()
	}
	if err != nil {
		return err
	}
	if !a.daemon {
		r.cfg.Unsent(rec, true)
	}
	r.cfg.Changed(rec)
	r.untrack(id)
	r.spawn(func() { r.clear(id) })
	return nil
}

// Refuse records a job that has ended without starting. It is for a caller that
// is not there to be given an error.
func (r *Runner) Refuse(ctx context.Context, rec store.Record, outcome codec.Outcome) error {
	rec.Status = outcome.Status()
	rec.Outcome = &outcome
	rec.AcceptedAt = now()
	_, err := r.addEnded(ctx, rec, "")
	if err != nil {
		return fmt.Errorf("cannot record the job: %w", err)
	}
	return nil
}

// CountElsewhere is a quick upper bound on the jobs that Elsewhere returns.
func (r *Runner) CountElsewhere() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.active)
}

// Elsewhere returns the jobs that other sidecars have, by runner. Those that are
// waiting in a pool are under "".
func (r *Runner) Elsewhere() map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	jobs := map[string][]string{}
	for id, a := range r.active {
		if a.phase == elsewhere {
			jobs[a.runner] = append(jobs[a.runner], id)
		}
	}
	return jobs
}
