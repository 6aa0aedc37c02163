package top

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	record "github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/terminal"
	"github.com/jobcar/jobcar/internal/why"
	"github.com/jobcar/jobcar/subjects"
)

// maxOutput is how much of the end of a job's output is shown.
const maxOutput = 64 << 10

// route says how to reach a job. When it changes, the job's detail is fetched anew.
type route struct {
	conn      *connection
	id, owner string
	// sidecar is the owner's, which has to learn of a stop; or else the runner's.
	sidecar string
	live    bool
	status  codec.Status
	pty     bool
}

func (s *state) routeTo(j *job) route {
	sidecar := s.sidecarOf(j.owner)
	if !s.isLive(sidecar) {
		sidecar = j.runner
	}
	return route{conn: s.conn, id: j.id, owner: j.owner, sidecar: sidecar, live: s.isLive(sidecar), status: j.status, pty: j.pty}
}

// detail is the output and history of one job, kept up to date in the background.
// The state's lock guards it.
type detail struct {
	route
	stop         context.CancelFunc
	ownerChanged notify.Notifier
	ownerFetches int

	output                string
	steps                 []codec.Step
	waiting               *codec.Waiting
	outputErr, historyErr error
}

// replace stops following a job, and starts to follow the one on a route, if any.
func (d *detail) replace(ctx context.Context, background *sync.WaitGroup, r route) *detail {
	if d.stop != nil {
		d.stop()
	}
	next := &detail{route: r, ownerChanged: notify.New()}
	if d.id == r.id { // so that the pane does not flicker
		next.output = d.output
		next.steps = d.steps
		next.waiting = d.waiting
	}
	if r.conn != nil {
		ctx, next.stop = context.WithCancel(ctx)
		background.Go(func() { next.followOutput(ctx) })
		background.Go(func() { next.followHistory(ctx) })
	}
	return next
}

// noteOwnerFetches has the history fetched again whenever the job's owner is fetched.
func (d *detail) noteOwnerFetches(fetches int) {
	if fetches != d.ownerFetches {
		d.ownerFetches = fetches
		d.ownerChanged.Notify()
	}
}

// followOutput keeps the end of the output in d, and skips what comes too fast to be shown.
func (d *detail) followOutput(ctx context.Context) {
	const longWait = 10 * time.Minute
	p := codec.LogsParams{OutputParams: codec.OutputParams{JobRef: codec.JobRef{JobID: d.id}, MaxBytes: maxOutput}}
	var kept []byte
	justSkipped := false
	sleep(ctx, minPause) // so that scrolling past a job sends no request
	for ctx.Err() == nil {
		chunk, err := call(ctx, d.conn, d.sidecar, d.owner, codec.OpLogs, p)
		if err != nil {
			d.conn.state.write(func() { d.outputErr = err })
			return
		}
		// It never skips twice in a row, or a job that outruns it would show nothing.
		justSkipped = !justSkipped && chunk.Size-chunk.NextOffset > maxOutput
		if justSkipped {
			kept = nil
			p.Offset = chunk.Size - maxOutput
			continue
		}
		began := time.Now()
		kept = append(kept, chunk.Data...)
		kept = kept[max(0, len(kept)-maxOutput):]
		text := d.visibleText(kept[:screen.WholeRunes(kept)])
		d.conn.state.write(func() { d.output = text })
		if chunk.Ended && chunk.NextOffset >= chunk.Size {
			return
		}
		p.Offset = chunk.NextOffset
		p.WaitMS = longWait.Milliseconds()
		throttle(ctx, time.Since(began))
	}
}

func (d *detail) visibleText(output []byte) string {
	if !d.pty {
		return screen.Render(output)
	}
	text, _ := terminal.Render(output, 0, nil) // the text itself mentions any problem
	return text
}

// followHistory keeps the result's history in d, until that is complete.
func (d *detail) followHistory(ctx context.Context) {
	// The pause means that scrolling past a job sends no request.
	for sleep(ctx, minPause); ctx.Err() == nil; sleep(ctx, minPause) {
		began := time.Now()
		history, err := d.fetchHistory(ctx)
		steps := codec.OrZero(history).Events
		d.conn.state.write(func() {
			d.steps = steps
			d.waiting = codec.OrZero(history).Waiting
			d.historyErr = err
		})
		// A job's end changes its route, which starts this again.
		consumed := slices.ContainsFunc(steps, func(s codec.Step) bool { return s.Event == "consumed" })
		if err == nil && (!d.status.Ended() && d.status != codec.Queued || consumed) {
			return
		}
		throttle(ctx, time.Since(began))
		select {
		case <-d.ownerChanged:
		case <-ctx.Done():
		}
	}
}

func (r route) fetchHistory(ctx context.Context) (*codec.History, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	caller := r.owner
	if r.sidecar != r.owner && r.conn.streams != nil {
		caller = subjects.Operator
	}
	history, err := call(ctx, r.conn, r.sidecar, caller, codec.OpWhy, codec.JobRef{JobID: r.id})
	if codec.Unavailable.Is(err) && r.conn.streams != nil {
		return why.Tracer{Bus: r.conn.streams, Session: r.conn.target.Session}.Trace(ctx, r.owner, r.id, record.Record{})
	}
	return history, err
}
