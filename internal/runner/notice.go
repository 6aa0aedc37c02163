package runner

import (
	"math"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// A daemon's notice is stored as a job that has already ended, like a message.
// It is stored before the daemon's own record says so, and its id follows from
// its event, so a crash in between neither loses nor repeats it.
//
// The callers in this file hold the lock.

// noticeEvents returns the latest of a report's events that is a notice by now.
func (r *Runner) noticeEvents(report keeper.Report) (noticed int, err error) {
	rec, err := r.store.Get(report.ID)
	if err != nil {
		return 0, err
	}
	noticed = rec.Daemon.Noticed
	for _, e := range codec.OrZero(report.Daemon).Events {
		if e.Number > noticed {
			if err := r.notice(rec, e, report.Resizes...); err != nil {
				return noticed, err
			}
			noticed = e.Number
		}
	}
	return noticed, nil
}

// noticeEnd stores a daemon's last notices. An end that was asked for has none.
func (r *Runner) noticeEnd(report keeper.Report) error {
	if _, err := r.noticeEvents(report); err != nil {
		return err
	}
	rec, err := r.store.Get(report.ID)
	// An owner elsewhere has not asked for it, if the runner is stopping everything.
	unasked := r.refusing && subjects.Host(rec.Owner) != r.cfg.Name && !ids.IsJob(rec.Owner)
	if err != nil || !unasked && (report.Outcome.Cause == codec.Stopped || rec.Status == codec.Stopping) {
		return err
	}
	applyDaemon(&rec, report, 0)
	chunk, _ := ring.Read(r.dir.Job(rec.ID).Ring(), math.MaxInt64, 0) // the notice matters more than its text
	return r.notice(rec, keeper.Event{
		Kind: codec.DaemonExited, Outcome: *report.Outcome, Restarts: rec.Daemon.Restarts, StartedAt: rec.StartedAt, At: report.FinishedAt, To: chunk.Size,
	}, report.Resizes...)
}

func (r *Runner) notice(of store.Record, e keeper.Event, resizes ...screen.Resize) error {
	id := of.Daemon.NoticeID(e.Number)
	if _, err := r.store.Get(id); !codec.NotFound.Is(err) {
		return err
	}
	rec := store.Record{
		ID: id, Owner: of.Owner, Epoch: protocol.CurrentEpoch, Runner: of.Runner, Type: codec.DaemonKind, Description: of.Description,
		Status: e.Outcome.Status(), Outcome: &e.Outcome, AcceptedAt: now(), StartedAt: e.StartedAt, FinishedAt: e.At,
		Notice: &codec.DaemonNotice{NoticeID: id, DaemonID: of.ID, DaemonEvent: e.Kind, DaemonPort: e.Port, DaemonURL: e.URL, DaemonRestarts: e.Restarts},
	}
	tail := r.tail(of, resizes, e)
	if err := r.store.Add(&rec, &store.Text{Result: tail, Tail: tail}); err != nil {
		return err
	}
	fault.At(fault.EndRecorded)
	r.toSync.Notify()
	r.disk.grow(int64(2 * len(tail)))
	r.cfg.Unsent(rec, false)
	return nil
}

// tail returns what a daemon had last printed at an event: a few lines, or more
// where they may say what went wrong.
func (r *Runner) tail(daemon store.Record, resizes []screen.Resize, e keeper.Event) string {
	most := notice.TailBytes
	if e.Kind == codec.DaemonReady {
		most /= 8
	}
	const controlShare = 4 // colours and redrawing take more bytes than they show
	from := max(e.From, e.To-int64(controlShare*most))
	chunk, _ := ring.Read(r.dir.Job(daemon.ID).Ring(), from, e.To-from) // the notice matters more than its text
	text, _ := VisibleText(daemon, chunk, resizes)                      // a problem is told in the text
	return screen.TailBytes(text, most)
}
