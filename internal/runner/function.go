package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/store"
)

// Function is the body of a job that runs in this process.
type Function func(ctx context.Context, output io.Writer) error

// Why a function's context ends.
var (
	errStopped  = errors.New("stopped on request")
	errTimedOut = errors.New("timed out")
)

// call runs a function whose start has been recorded. No keeper knows of it, so
// the next sidecar calls it lost if this process ends first.
func (r *Runner) call(rec store.Record, function Function) {
	if err := r.store.Sync(); err != nil {
		r.fail(rec.ID, codec.SpawnFailed, "its start could not be recorded: "+err.Error())
		return
	}
	artifact.MakeFolder(r.Files(rec))
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.active[rec.ID]
	a.markStarted()
	r.cfg.Changed(rec)
	r.spawn(func() {
		output := &functionOutput{ring: ring.NewWriter(r.dir.Job(rec.ID).Ring(), int64(r.cfg.Settings.MaxOutput)), grew: func() { r.outputGrew(rec.ID) }}
		outcome := r.supervise(a.function, rec, function, output)
		output.close()
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.life.Err() == nil {
			r.finish(a, keeper.Report{ID: rec.ID, Outcome: &outcome}, nil)
		}
	})
}

// supervise gives a function that is told to stop the usual grace. A goroutine
// cannot be killed, so after that the job ends without it.
func (r *Runner) supervise(ctx context.Context, rec store.Record, function Function, output io.Writer) codec.Outcome {
	if rec.MaxDurationMS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, protocol.Millis(rec.MaxDurationMS), fmt.Errorf("%w after %d ms", errTimedOut, rec.MaxDurationMS))
		defer cancel()
	}
	exited := make(chan int, 1)
	go func() {
		code := 2 // as a Go program that panics
		defer func() {
			if cause := recover(); cause != nil {
				_, _ = fmt.Fprintf(output, "panic: %v\n\n%s", cause, debug.Stack())
			}
			exited <- code
		}()
		err := function(ctx, output)
		code = 0
		if err != nil {
			code = 1
			_, _ = fmt.Fprintln(output, err)
		}
	}()
	select {
	case code := <-exited:
		if ctx.Err() == nil {
			return codec.Outcome{Cause: codec.Exited, ExitCode: &code}
		}
		exited <- code
	case <-ctx.Done():
	}
	outcome := codec.Outcome{Cause: codec.Stopped, Detail: context.Cause(ctx).Error()}
	if errors.Is(context.Cause(ctx), errTimedOut) {
		outcome.Cause = codec.Timeout
	}
	select {
	case <-exited:
	case <-time.After(r.cfg.Settings.StopGrace):
		outcome.Detail += "; its function has not returned"
	}
	return outcome
}

// functionOutput is a ring that several goroutines may write.
type functionOutput struct {
	mu   sync.Mutex
	ring *ring.Writer // nil once the job has ended
	grew func()
}

func (o *functionOutput) Write(p []byte) (int, error) {
	defer o.grew()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.ring == nil {
		return 0, os.ErrClosed
	}
	return o.ring.Write(p)
}

func (o *functionOutput) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.ring.Close() // reading it reports a failure
	o.ring = nil
}
