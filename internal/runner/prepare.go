package runner

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

// Preparer does slow work that some jobs need before their launch, such as fetching files.
//
// Such a job always goes through the queue. It takes a slot while it is prepared, but its
// record says queued until that is done, so the next sidecar prepares it again after a crash.
type Preparer interface {
	// Needs reports whether the job has to be prepared. It is called under the runner's lock.
	Needs(rec *job.Record) bool
	// Prepare is called with no lock held, and may find what an earlier call has left.
	// ctx ends if the job is stopped. An error ends the job as spawn_failed.
	Prepare(ctx context.Context, launch *Launch) error
}

// Launch is a job that is about to be spawned. A Preparer may change it. Of those changes,
// only Record.Dir is stored.
type Launch struct {
	Record    job.Record
	Files     home.Job
	Inherited Inherited
	// Variables are added to the job's environment.
	Variables map[string]string
}

func (r *Runner) needsPreparing(rec *job.Record) bool {
	needs := func(p Preparer) bool { return p.Needs(rec) }
	return rec.Kind() == job.KindProcess && (rec.OwnDir || slices.ContainsFunc(r.cfg.Preparers, needs))
}

// beginPreparing prepares and then launches, in the background, a job that has just
// been given a slot. The caller holds the lock.
func (r *Runner) beginPreparing(a *run, rec job.Record) {
	a.phase = preparing
	a.ctx, a.cancel = context.WithCancelCause(r.tasks.Context())
	r.tasks.Go(func() {
		launch, err := r.prepare(a.ctx, rec)
		fault.At(fault.JobPrepared)
		if err == nil {
			err = r.launchPrepared(a, launch)
		}
		if err == nil {
			return
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		if errors.Is(context.Cause(a.ctx), errStopped) {
			r.finish(a, stoppedBeforeStart(a), nil)
		} else {
			r.finish(a, reportOf(a.id, codec.SpawnFailed, err.Error()), nil)
		}
	})
}

func (r *Runner) prepare(ctx context.Context, rec job.Record) (*Launch, error) {
	inherited, err := r.queuedEnvironment(rec.ID)
	if err != nil {
		return nil, err
	}
	launch := &Launch{Record: rec, Files: r.files(rec), Inherited: inherited, Variables: map[string]string{}}
	if rec.OwnDir {
		dir := rec.OwnDirIn(launch.Files)
		if err := errors.Join(home.RemoveTree(dir), os.Mkdir(dir, 0o700)); err != nil {
			return nil, err
		}
		launch.Record.Dir = dir
	}
	if err := r.runPreparers(ctx, launch); err != nil {
		return nil, err
	}
	launch.Variables["PWD"] = launch.Record.Dir
	return launch, nil
}

func (r *Runner) runPreparers(ctx context.Context, launch *Launch) error {
	for _, preparer := range r.cfg.Preparers {
		if !preparer.Needs(&launch.Record) {
			continue
		}
		if err := preparer.Prepare(ctx, launch); err != nil {
			return err
		}
	}
	return nil
}

// launchPrepared hands a job to the keeper, unless it has been stopped.
func (r *Runner) launchPrepared(a *run, launch *Launch) error {
	link, err := r.lockWithKeeper(a.ctx)
	if err != nil {
		return err
	}
	// Stop cancels under the lock, so it either is seen here or finds the job spawning.
	if err = a.ctx.Err(); err == nil {
		_, err = r.recordDequeued(a, link, launch.Record.Dir)
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	r.launch(link, launchOrder{rec: launch.Record, inherited: launch.Inherited, variables: launch.Variables})
	return nil
}

// awaitPrepared gives a job that is being prepared a moment to start, so that a quick
// one is answered as running, like any other job.
func (r *Runner) awaitPrepared(ctx context.Context, id string) (job.Record, error) {
	timeout := time.After(2 * time.Second)
	for {
		rec, changed := r.table.Watch(id)
		if rec.Process.PID != 0 || rec.Ended() {
			return rec, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return r.table.Get(id)
		case <-ctx.Done():
			return rec, ctx.Err()
		}
	}
}
