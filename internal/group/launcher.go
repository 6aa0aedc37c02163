package group

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/session"
)

const (
	// maxInFlight is how many jobs are being sent or stopped at once. They share their syncs
	// and their ledger appends.
	maxInFlight = 128
	// startPatience is how long a runner or pool may take none of a group's jobs, before the
	// rest are given up.
	startPatience = time.Minute
	retryInterval = time.Second
)

// launcher starts the jobs of a group that is in the ledger.
type launcher struct {
	cfg     *Config
	session *session.Session
	members *members
	// remoteOnly leaves out the jobs that are to run here. See Coordinator.sendRest.
	remoteOnly bool

	mu sync.Mutex // no other lock is taken under it
	// failing has the places whose latest start failed for a reason that may pass.
	failing map[delivery.Assignee]outage
}

// outage is a run of failed starts.
type outage struct {
	since time.Time
	cause error
}

// run starts every job that has not been started, and returns once that is on disk.
func (l *launcher) run(ctx context.Context) error {
	l.failing = map[delivery.Assignee]outage{}
	unstarted := l.unstarted()
	var inFlight errgroup.Group
	inFlight.SetLimit(maxInFlight)
	recorded := make([]chan struct{}, len(l.members.jobs))
	for i := range l.members.jobs {
		recorded[i] = make(chan struct{})
		startOne := func() error {
			defer close(recorded[i])
			for _, other := range l.members.earlier[i] {
				<-recorded[other]
			}
			return l.start(ctx, i)
		}
		switch {
		case ctx.Err() != nil || !unstarted[i]:
			close(recorded[i])
		case l.isQueuedHere(&l.members.jobs[i]): // that needs no sync, and keeps the order of the lines
			if err := startOne(); err != nil {
				return cmp.Or(inFlight.Wait(), err)
			}
		default:
			inFlight.Go(startOne)
		}
		if i == len(recorded)/2 {
			fault.At(fault.GroupHalfStarted)
		}
	}
	return cmp.Or(inFlight.Wait(), ctx.Err(), l.cfg.Table.Sync())
}

// unstarted returns, for each job, whether it is still to be started.
func (l *launcher) unstarted() []bool {
	unfinished := map[string]bool{}
	for _, id := range l.session.Inbox.UnfinishedMembers(l.members.GroupID) {
		unfinished[id] = true
	}
	unstarted := make([]bool, len(l.members.jobs))
	for i, id := range l.members.JobIDs {
		leftOut := l.remoteOnly && l.cfg.isLocal(destination(&l.members.jobs[i]))
		unstarted[i] = unfinished[id] && !leftOut && !l.isStarted(id)
	}
	return unstarted
}

// isStarted reports whether an earlier sidecar has started a job.
func (l *launcher) isStarted(id string) bool {
	rec, err := l.cfg.Table.Get(id)
	neverQueued := rec.Remote && rec.Runner == "" && !rec.Submitted && !rec.Ended()
	onlyExpected := rec.Remote && rec.Keys == nil && rec.Seq == 0 && !rec.Ended() // see remote.Tracker.Expect
	return err == nil && !neverQueued && !onlyExpected
}

// isQueuedHere reports whether a job goes straight into this sidecar's queue, with no input
// but what the plan has.
func (l *launcher) isQueuedHere(j *joblines.Job) bool {
	waits := len(j.After) > 0 || j.MaxAttempts > 1
	hasFiles := len(j.Attached) > 0 || len(j.Files) > 0 || j.Worktree || j.IsForAgent()
	return l.cfg.isLocal(destination(j)) && !waits && !hasFiles
}

// awaitInputUsed returns once no job needs the plan's copy of its input. A job has used its
// env and opened its stdin when it is spawned, and needs its schema until it ends.
func (l *launcher) awaitInputUsed(ctx context.Context) error {
	for _, id := range l.members.JobIDs {
		for {
			rec, changed := l.cfg.Table.Watch(id)
			if !rec.InputUnsynced || rec.Ended() || rec.Process.PID != 0 && !rec.HasSchema {
				break
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return l.cfg.Table.Sync()
}

// start starts one job, or else sees to it that the job gets a result. It fails only when ctx ends.
func (l *launcher) start(ctx context.Context, i int) error {
	req := l.members.request(i, l.session)
	req.InputSaved = l.isQueuedHere(&l.members.jobs[i])
	to := destination(&l.members.jobs[i])
	for {
		if cause := l.givenUp(to); cause != nil {
			return l.giveUp(ctx, req, cause)
		}
		_, err := l.cfg.Starter.Start(ctx, req)
		mayPass := codec.Unavailable.Is(err) || codec.ResourceExhausted.Is(err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			l.noteSuccess(to)
			return nil
		case !mayPass:
			return l.giveUp(ctx, req, err)
		}
		l.noteFailure(to, err)
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
		}
	}
}

func (l *launcher) noteSuccess(to delivery.Assignee) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.failing, to)
}

// noteFailure begins an outage. Time in which this sidecar is cut off does not count.
func (l *launcher) noteFailure(to delivery.Assignee, cause error) {
	connected := l.cfg.Bus.Conn.IsConnected()
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.failing[to]; !known || !connected {
		l.failing[to] = outage{since: time.Now(), cause: cause}
	}
}

// givenUp returns why no more jobs are sent to a place, or nil if they are.
func (l *launcher) givenUp(to delivery.Assignee) error {
	l.mu.Lock()
	o, failing := l.failing[to]
	l.mu.Unlock()
	if !failing {
		return nil
	}
	progress, _ := l.session.Inbox.WatchGroup(l.members.GroupID)
	if progress.Decided || time.Since(o.since) >= startPatience {
		return o.cause
	}
	return nil
}

// giveUp makes sure that a job which could not be started still gets a result.
func (l *launcher) giveUp(ctx context.Context, req control.Request, cause error) error {
	return l.cfg.Tasks.Retry("end a group's job that could not be started", func() error {
		if _, err := l.cfg.Table.Get(req.JobID); err == nil { // it got far enough to be watched like any other
			return nil
		}
		if req.On != "" && codec.Unavailable.Is(cause) { // only the answer may have been lost
			return l.cfg.Tracker.Expect(l.session, delivery.RemoteJob{
				Assignee: delivery.Assignee{Runner: req.On}, ID: req.JobID, Epoch: req.Epoch, Type: req.Type, Group: req.Group,
			}, req.Description)
		}
		return l.cfg.Starter.Refuse(context.WithoutCancel(ctx), req, codec.Outcome{Cause: codec.SpawnFailed, Detail: cause.Error()})
	})
}
