package deferred

import (
	"context"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/session"
)

// Dependencies turns a start's after into the ids of jobs, and also returns those of them
// that have not completed. A job can name only earlier ones, so there are no cycles.
func (d *Driver) Dependencies(from session.Requester, after []string) (all, open []string, err error) {
	if limit := d.cfg.Settings.MaxQueued; len(after) > limit {
		return nil, nil, codec.ResourceExhausted.Errorf("after names %d jobs, over the limit of %d (max_queued)", len(after), limit)
	}
	seen := map[string]bool{}
	for _, name := range after {
		rec, found := d.table.ByAgentID(from.Owner, from.Epochs(), name)
		if !found {
			rec, err = d.table.Get(name)
		}
		switch {
		case err != nil && !codec.NotFound.Is(err):
			return nil, nil, err
		case err != nil || rec.Owner != from.Owner || !rec.IsJob():
			return nil, nil, codec.NotFound.Errorf("after: this session has no job %.64q; `jobcar list` shows its jobs", name)
		case rec.IsDaemon():
			return nil, nil, codec.InvalidArgument.Errorf("after: %s is a daemon, which does not complete; `jobcar daemon wait` waits until it is ready", name)
		case !from.IsCurrent(rec):
			return nil, nil, codec.InvalidArgument.Errorf("after: %s is of an earlier conversation; `jobcar adopt %[1]s` brings it into this one", name)
		case seen[rec.ID]:
			continue
		}
		seen[rec.ID] = true
		all = append(all, rec.ID)
		if rec.Status != codec.Completed {
			open = append(open, rec.ID)
		}
	}
	return all, open, nil
}

// awaitDependencies returns when all that a job waits for have completed, when one has not
// and the job is cancelled, or when the job has been asked to stop.
func (d *Driver) awaitDependencies(ctx context.Context, rec job.Record) error {
	d.blocked.Add(+1)
	defer d.blocked.Add(-1)
	ctx, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	ended := make(chan string, len(rec.WaitingFor))
	for _, id := range rec.WaitingFor {
		d.cfg.Tasks.Go(func() {
			select {
			case <-d.table.Done(id):
				ended <- id
			case <-ctx.Done():
			}
		})
	}
	for {
		current, changed := d.table.Watch(rec.ID)
		if len(current.WaitingFor) == 0 || current.StopAsked {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case id := <-ended:
			jobIDs := []string{id}
			for len(ended) > 0 { // those that end together share one write
				jobIDs = append(jobIDs, <-ended)
			}
			if err := d.recordEnded(rec, jobIDs); err != nil {
				return err
			}
		}
	}
}

// recordEnded cancels a job if one of these ended jobs did not complete. Otherwise it takes
// them off the job's list, since their own records may expire before the rest have ended.
func (d *Driver) recordEnded(rec job.Record, jobIDs []string) error {
	completed := map[string]bool{}
	for _, id := range jobIDs {
		other, err := d.table.Get(id)
		switch {
		case codec.NotFound.Is(err):
			return d.end(rec.ID, codec.Outcome{Cause: codec.Dependency, Detail: fmt.Sprintf("it was to run after %s, which this session no longer has", id)})
		case err != nil:
			return err
		case other.Status == codec.Cancelled:
			return d.end(rec.ID, codec.Outcome{Cause: codec.Dependency, Detail: fmt.Sprintf("it was to run after %s, which was cancelled", id)})
		case other.Status != codec.Completed:
			return d.end(rec.ID, codec.Outcome{Cause: codec.Dependency, Detail: fmt.Sprintf("it was to run after %s, which failed", id)})
		}
		completed[id] = true
	}
	_, err := d.table.Update(rec.ID, func(rec *job.Record) bool {
		rec.WaitingFor = slices.DeleteFunc(slices.Clone(rec.WaitingFor), func(id string) bool { return completed[id] })
		return true
	})
	return err
}
