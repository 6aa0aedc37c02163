package runner

import (
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
)

// handleReport applies what the keeper says of a job. The caller holds the lock.
func (r *Runner) handleReport(link *keeper.Link, report keeper.Report) {
	r.slots.lingering = report.Lingering
	a := r.runs[report.ID]
	switch {
	case a == nil && report.Outcome != nil: // an earlier sidecar has recorded this end
		link.Collect(report.ID)
	case a == nil:
		r.cfg.Log.Error("the keeper runs a job that the store does not have", "job", report.ID, "pid", report.Process.PID)
	case r.isStale(report):
	case report.Outcome != nil:
		fault.At(fault.EndReceived)
		r.finish(a, report, nil)
	case a.ending:
	default:
		r.handleWatchEvents(link, report)
		if report.Daemon != nil {
			r.daemonChanged(link, a, report)
		} else if report.Process.PID != 0 {
			r.spawned(link, a, report)
		}
	}
}

func (r *Runner) spawned(link *keeper.Link, a *run, report keeper.Report) {
	rec, err := r.table.Update(a.id, func(rec *job.Record) bool {
		changed := rec.Process != report.Process
		rec.Process = report.Process
		rec.StartedAt = report.StartedAt
		return changed
	})
	if err != nil { // the keeper still knows, and says it again at the end
		r.cfg.Log.Warn("cannot record a job's pid", "job", a.id, "error", err)
	}
	fault.At(fault.SpawnRecorded)
	if a.phase == spawning && !a.fromEarlierSidecar && !rec.WasQueued {
		a.asStarted = &rec
	}
	a.phase = running
	a.markStarted()
	r.table.Wake(a.id)
	r.table.Announce(rec)
	if rec.WasQueued {
		_ = os.Remove(r.dir.Job(a.id).Scratch(home.QueuedFile)) // or else it goes at the job's end
	}
	if rec.Status == codec.Stopping { // see Stop
		r.tasks.Go(func() { link.Stop(a.id) })
	}
}
