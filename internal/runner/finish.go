package runner

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// report takes the keeper's word on a job. The caller holds the lock.
func (r *Runner) report(link *keeper.Link, report keeper.Report) {
	a := r.active[report.ID]
	switch {
	case a == nil && report.Outcome != nil:
		link.Collect(report.ID)
	case a == nil:
		r.cfg.Log.Error("the keeper runs a job that the store does not have", "job", report.ID, "pid", report.Process.PID)
	case report.Outcome != nil:
		fault.At(fault.EndReceived)
		r.finish(a, report, nil)
	case report.Process.PID != 0 && !a.ending:
		r.spawned(link, a, report)
	}
}

func (r *Runner) spawned(link *keeper.Link, a *active, report keeper.Report) {
	rec, err := r.store.Update(report.ID, nil, func(rec *store.Record) bool {
		changed := rec.Process != report.Process
		rec.Process, rec.StartedAt = report.Process, report.StartedAt
		return changed
	})
	if err != nil { // the keeper still knows, and says it again at the end
		r.cfg.Log.Warn("cannot record a job's pid", "job", report.ID, "error", err)
	}
	fault.At(fault.SpawnRecorded)
	a.phase = running
	a.markStarted()
	a.wakeReaders()
	r.cfg.Changed(rec)
	if rec.WasQueued {
		_ = os.Remove(r.dir.Waiting(rec.ID))
	}
	if rec.Status == codec.Stopping {
		r.spawn(func() { link.Stop(rec.ID) })
	}
}

// fail ends a job for which the keeper will never report.
func (r *Runner) fail(id string, cause codec.Cause, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.active[id]; a != nil {
		r.finish(a, keeper.Report{ID: id, Silent: true, Outcome: &codec.Outcome{Cause: cause, Detail: detail}}, nil)
	}
}

// finish records a job's end in the background, after running first if that is
// given. Only the first call for a job counts. The caller holds the lock.
func (r *Runner) finish(a *active, report keeper.Report, first func()) {
	if a.ending {
		return
	}
	if a.ending = true; a.phase == queued {
		r.queue = slices.DeleteFunc(r.queue, func(id string) bool { return id == report.ID })
	}
	if report.FinishedAt == 0 {
		report.FinishedAt = now()
	}
	if report.Silent && first == nil && r.record(report, rendered{}) == nil {
		return
	}
	r.spawn(func() {
		if first != nil {
			first()
		}
		var output rendered
		if !report.Silent {
			output = r.render(report.ID)
		}
		// On a full disk the keeper keeps the status until this works.
		pace := backoff.NewExponentialBackOff(backoff.WithMaxInterval(2*time.Second), backoff.WithMaxElapsedTime(0))
		_ = backoff.Retry(func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.life.Err() != nil { // first may have been cut short
				return nil
			}
			return r.record(report, output)
		}, backoff.WithContext(pace, r.life))
	})
}

// record stores a job's end. The caller holds the lock.
func (r *Runner) record(report keeper.Report, output rendered) error {
	outcome := *report.Outcome
	if output.trouble != nil {
		outcome.Detail = strings.TrimPrefix(outcome.Detail+"; "+output.trouble.Error(), "; ")
	}
	rec, err := r.store.Update(report.ID, &output.text, func(rec *store.Record) bool {
		if report.Process.PID != 0 {
			rec.Process, rec.StartedAt = report.Process, report.StartedAt
		}
		rec.Status, rec.Outcome, rec.FinishedAt = outcome.Status(), &outcome, report.FinishedAt
		rec.Long, rec.FileBytes = output.long, output.fileBytes
		return true
	})
	if err != nil {
		r.cfg.Log.Error("cannot record a job's end yet", "job", report.ID, "error", err)
		return err
	}
	fault.At(fault.EndRecorded)
	if rec.WasQueued || rec.Keeper == "" {
		_ = os.Remove(r.dir.Waiting(rec.ID))
	}
	if r.link != nil {
		r.link.Collect(rec.ID)
	}
	signal(r.toSync)
	r.disk.grow(output.fileBytes)
	r.cfg.Unsent(rec, !r.active[rec.ID].inherited)
	r.cfg.Changed(rec)
	r.untrack(rec.ID)
	return nil
}

// rendered is a job's output, made ready for a model.
type rendered struct {
	text      store.Text
	long      bool
	fileBytes int64
	trouble   error
}

func (r *Runner) render(id string) (out rendered) {
	const large = 256 << 10
	if stat, err := os.Stat(r.dir.Ring(id)); err == nil {
		if out.fileBytes = stat.Size(); out.fileBytes > large {
			r.rendering <- struct{}{}
			defer func() { <-r.rendering }()
		}
	}
	chunk, err := ring.Read(r.dir.Ring(id), 0, math.MaxInt64)
	if err != nil {
		out.trouble = fmt.Errorf("its output cannot be read: %w", err)
		return out
	}
	visible := screen.Render(chunk.Data)
	out.text.Tail = screen.TailBytes(visible, notice.TailBytes)
	if out.text.Result, out.long = notice.Summarize(id, visible, chunk.Earliest); out.long {
		// Synced before the result goes out, so that its pointer never dangles.
		if err := home.WriteFile(r.dir.Text(id), []byte(visible)); err != nil {
			r.cfg.Log.Warn("a long result will be read from the job's output", "job", id, "error", err)
		} else {
			out.fileBytes += int64(len(visible))
		}
	}
	return out
}
