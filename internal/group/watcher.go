package group

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/session"
)

// stopPatience is how long a runner may be out of reach while its jobs are to be cancelled.
// They then end as lost, so that they do not hold back the results of the others.
const stopPatience = 10 * time.Second

// watcher makes sure that a group whose jobs have been started gets done.
type watcher struct {
	cfg     *Config
	session *session.Session
	group   delivery.Group
}

// run returns when the group is done, or ctx ends.
func (w *watcher) run(ctx context.Context) {
	select {
	case <-w.cfg.Tracker.Restored(): // until then a job may only seem to have no record
	case <-ctx.Done():
		return
	}
	w.expectSent()
	check := time.NewTicker(w.cfg.Settings.LostAfter)
	defer check.Stop()
	cancelled := false
	for {
		progress, changed := w.session.Inbox.WatchGroup(w.group.ID)
		if progress.Status.Done {
			return
		}
		if progress.Decided && !cancelled {
			w.cancelRest(ctx)
			w.endMissing(ctx)
			cancelled = true
		}
		select {
		case <-changed:
		case <-check.C:
			w.endMissing(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// expectSent has the tracker ask about the jobs that another home may have sent to a runner,
// just before it died.
func (w *watcher) expectSent() {
	for _, r := range w.group.Members {
		if r.Runner == "" || w.cfg.isLocal(r.Assignee) {
			continue
		}
		for _, id := range r.IDs() {
			if _, err := w.cfg.Table.Get(id); codec.NotFound.Is(err) {
				entry := delivery.RemoteJob{Assignee: r.Assignee, ID: id, Epoch: w.group.Epoch, Group: w.group.Name}
				_ = w.cfg.Tracker.Expect(w.session, entry, w.description()) // or else endMissing ends it
			}
		}
	}
}

// description stands in for that of a job which this home has no record of.
func (w *watcher) description() string { return "a job of group " + w.group.Name }

// endMissing ends the members of which no result can come: those that are in a home which
// the session has left, and those that an operator has given to another session.
func (w *watcher) endMissing(ctx context.Context) {
	var ending errgroup.Group
	ending.SetLimit(maxInFlight)
	for _, id := range w.session.Inbox.UnfinishedMembers(w.group.ID) {
		rec, err := w.cfg.Table.Get(id)
		switch {
		case codec.NotFound.Is(err):
			ending.Go(func() error { return w.endAsLost(ctx, id) })
		case err == nil && rec.Owner != w.session.Name:
			ending.Go(func() error { return w.session.Inbox.ExcuseMember(ctx, id) })
		}
	}
	if err := ending.Wait(); err != nil && ctx.Err() == nil {
		w.cfg.Log.Warn("cannot end a group's job yet", "group", w.group.Name, "error", err)
	}
}

func (w *watcher) endAsLost(ctx context.Context, id string) error {
	req := control.Request{From: w.session.Requester()}
	req.JobID = id
	req.Epoch = w.group.Epoch
	req.Group = w.group.Name
	req.Description = w.description()
	req.Background = true
	return w.cfg.Starter.Refuse(ctx, req, codec.Outcome{Cause: codec.Lost, Detail: "this home has no record of it, as after a move of the session; it was not run again"})
}

// cancelRest stops the members that have not ended.
func (w *watcher) cancelRest(ctx context.Context) {
	giveUpAt := time.Now().Add(stopPatience)
	for {
		unstopped := w.stopAll(ctx, w.active())
		if len(unstopped) == 0 || ctx.Err() != nil {
			return
		}
		if !w.cfg.Bus.Conn.IsConnected() {
			giveUpAt = time.Now().Add(stopPatience)
		}
		if time.Now().After(giveUpAt) {
			for runner, jobIDs := range unstopped {
				if runner != "" {
					w.cfg.Tracker.EndAsLost(ctx, jobIDs, fmt.Sprintf("its group cancelled it, and its runner %s did not answer; it may still be running", runner))
				}
			}
		}
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
		}
	}
}

// active returns the members that have not ended. The queued ones come first, or each
// slot that is freed would start one of them.
func (w *watcher) active() []job.Record {
	var queued, running []job.Record
	for _, id := range w.session.Inbox.UnfinishedMembers(w.group.ID) {
		rec, err := w.cfg.Table.Get(id)
		switch {
		case err != nil || rec.Ended() || rec.Owner != w.session.Name:
		case rec.Status == codec.Queued:
			queued = append(queued, rec)
		default:
			running = append(running, rec)
		}
	}
	return slices.Concat(queued, running)
}

// stopAll stops jobs, and returns those that it could not, by their runner if that is another.
func (w *watcher) stopAll(ctx context.Context, recs []job.Record) map[string][]string {
	var mu sync.Mutex
	unstopped := map[string][]string{}
	var stopping errgroup.Group
	stopping.SetLimit(maxInFlight)
	for _, rec := range recs {
		runner := ""
		if rec.Remote {
			runner = rec.Runner
		}
		stopping.Go(func() error {
			mu.Lock()
			failed := runner != "" && unstopped[runner] != nil // so that a runner which is away is waited for once
			mu.Unlock()
			if failed || w.stop(ctx, rec.ID) != nil {
				mu.Lock()
				defer mu.Unlock()
				unstopped[runner] = append(unstopped[runner], rec.ID)
			}
			return nil
		})
	}
	_ = stopping.Wait()
	return unstopped
}

func (w *watcher) stop(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Settings.StopGrace+session.ReadTimeout)
	defer cancel()
	return w.cfg.Stopper.Stop(ctx, id)
}
