package runner

import (
	"math"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// notices turns a daemon's events into notices for its owner.
//
// A notice is stored before the daemon's own record says so, and its id follows from
// its event, so a crash in between neither loses nor repeats it.
type notices struct {
	sidecar string
	dir     home.Session
	table   *jobtable.Table
	disk    *retention.Disk
}

func (r *Runner) notices() notices {
	return notices{sidecar: r.cfg.Name, dir: r.dir, table: r.table, disk: r.cfg.Disk}
}

// addEvents stores a notice for each new event of a report. It returns the number of
// the latest event that has one.
func (n notices) addEvents(report keeper.Report) (last int, err error) {
	daemon, err := n.table.Get(report.ID)
	if err != nil {
		return 0, err
	}
	last = daemon.Daemon.LastNotice
	for _, event := range codec.OrZero(report.Daemon).Events {
		if event.Number <= last {
			continue
		}
		if err := n.add(daemon, event, report.Resizes); err != nil {
			return last, err
		}
		last = event.Number
	}
	return last, nil
}

// addFinal stores the last notices of a daemon that has ended. There is none of an end
// that its owner asked for. stoppingAll says that the runner is stopping every job.
func (n notices) addFinal(report keeper.Report, stoppingAll bool) error {
	if _, err := n.addEvents(report); err != nil {
		return err
	}
	daemon, err := n.table.Get(report.ID)
	if err != nil {
		return err
	}
	stopped := report.Outcome.Cause == codec.Stopped || daemon.Status == codec.Stopping
	ownerIsElsewhere := subjects.Host(daemon.Owner) != n.sidecar && !ids.IsJob(daemon.Owner)
	if stopped && (!stoppingAll || !ownerIsElsewhere) {
		return nil
	}
	applyDaemonReport(&daemon, report, 0)
	chunk, _ := ring.Read(n.dir.Job(daemon.ID).Ring(), math.MaxInt64, 0) // the notice matters more than its text
	return n.add(daemon, keeper.Event{
		Kind:      codec.DaemonExited,
		Outcome:   *report.Outcome,
		Restarts:  daemon.Daemon.Restarts,
		StartedAt: daemon.StartedAt,
		At:        report.FinishedAt,
		To:        chunk.Size,
	}, report.Resizes)
}

func (n notices) add(daemon job.Record, event keeper.Event, resizes []screen.Resize) error {
	about := codec.DaemonNotice{DaemonEvent: event.Kind, DaemonPort: event.Port, DaemonURL: event.URL, DaemonRestarts: event.Restarts}
	tail := n.tail(daemon, event, resizes)
	n.disk.AddJob(int64(2 * len(tail)))
	return n.table.InsertNotice(job.NewNotice(daemon, event.Number, about, event.Outcome, event.StartedAt, event.At), tail)
}

// tail returns what a daemon had last printed at an event: a few lines, or more
// where they may say what went wrong.
func (n notices) tail(daemon job.Record, event keeper.Event, resizes []screen.Resize) string {
	limit := notice.TailBytes
	if event.Kind == codec.DaemonReady {
		limit /= 8
	}
	const rawPerVisible = 4 // colours and redrawing take more bytes than they show
	from := max(event.From, event.To-int64(rawPerVisible*limit))
	chunk, _ := ring.Read(n.dir.Job(daemon.ID).Ring(), from, event.To-from) // the notice matters more than its text
	text, _ := VisibleText(daemon, chunk, resizes)                          // a problem is told in the text
	return screen.TailBytes(text, limit)
}
