package top

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bell"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// outputKept is how much of the end of a job's output is shown.
const outputKept = 64 << 10

// address says how to reach a job. If it changes, the job is asked about anew.
type address struct {
	link      *link
	id, owner string
	// via is its owner's sidecar, which has to learn of a stop; or else its runner.
	via    string
	live   bool
	status codec.Status
}

// addressOf needs the lock.
func (b *board) addressOf(j *job) address {
	via := b.sidecarOf(j.owner)
	if !b.live(via) {
		via = j.runner
	}
	return address{b.link, j.id, j.owner, via, b.live(via), j.status}
}

// detail is what is shown of the selected job. The board's lock guards it.
type detail struct {
	address
	stop     context.CancelFunc
	whyAgain bell.Bell
	looks    int // at its owner, when its history was last asked for

	output            string
	steps             []codec.Step
	outputErr, whyErr error
}

// dwell keeps a cursor that is passing by from asking anything.
func dwell(ctx context.Context) bool {
	rest(ctx, 0)
	return ctx.Err() == nil
}

// followOutput keeps the end of the output in d, and skips what comes too fast to be shown.
func (d *detail) followOutput(ctx context.Context) {
	const longWait = 10 * time.Minute
	p := codec.LogsParams{OutputParams: codec.OutputParams{JobRef: codec.JobRef{JobID: d.id}, MaxBytes: outputKept}}
	var kept []byte
	for skipped := false; skipped || dwell(ctx); {
		chunk, err := ask(ctx, d.link, d.via, d.owner, codec.OpLogs, p)
		if ctx.Err() != nil {
			return
		} else if err != nil {
			d.link.board.write(func() { d.outputErr = err })
			return
		}
		// Never twice running, or a job that outruns this would show nothing.
		behind := chunk.Size-chunk.NextOffset > outputKept
		if skipped = behind && !skipped; skipped {
			kept, p.Offset = nil, chunk.Size-outputKept
			continue
		}
		kept = append(kept, chunk.Data...)
		kept = kept[max(0, len(kept)-outputKept):]
		text := screen.Render(kept[:screen.WholeRunes(kept)])
		d.link.board.write(func() { d.output = text })
		if p.Offset, p.WaitMS = chunk.NextOffset, longWait.Milliseconds(); chunk.Ended && p.Offset >= chunk.Size {
			return
		}
	}
}

// followWhy keeps the result's history in d, until that is complete.
func (d *detail) followWhy(ctx context.Context) {
	for dwell(ctx) {
		began := time.Now()
		history, err := d.why(ctx)
		if ctx.Err() != nil {
			return
		}
		steps := codec.OrZero(history).Events
		d.link.board.write(func() { d.steps, d.whyErr = steps, err })
		// Until a job ends, only its status has news; and a consumed result has no more.
		if err == nil && (!d.status.Ended() || slices.ContainsFunc(steps, func(s codec.Step) bool { return s.Event == "consumed" })) {
			return
		}
		rest(ctx, time.Since(began))
		select {
		case <-d.whyAgain:
		case <-ctx.Done():
		}
	}
}

func (a address) why(ctx context.Context) (*codec.History, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	caller := a.owner
	if a.via != a.owner && a.link.streams != nil {
		caller = subjects.Operator
	}
	history, err := ask(ctx, a.link, a.via, caller, codec.OpWhy, codec.JobRef{JobID: a.id})
	if codec.Unavailable.Is(err) && a.link.streams != nil {
		return delivery.History(ctx, a.link.streams, a.owner, a.id, nil)
	}
	return history, err
}
