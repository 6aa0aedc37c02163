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
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/ring"
)

// Function is the body of a job that runs in this process.
type Function func(ctx context.Context, output io.Writer) error

// Why a function's context ends.
var (
	errStopped  = errors.New("stopped on request")
	errTimedOut = errors.New("timed out")
)

// callFunction runs a function that has been admitted. No keeper knows of it, so if
// this process ends first, the next sidecar ends it as lost.
func (r *Runner) callFunction(a *run, rec job.Record, function Function) {
	if err := r.table.Sync(); err != nil {
		r.failToSpawn(a.id, "its start could not be recorded: "+err.Error())
		return
	}
	files := r.files(rec)
	artifact.MakeFolder(files)
	r.mu.Lock()
	defer r.mu.Unlock()
	a.markStarted()
	r.table.Announce(rec)
	if r.closed() {
		return
	}
	r.tasks.Go(func() {
		output := &functionOutput{id: a.id, table: r.table, ring: ring.NewWriter(files.Ring(), int64(r.cfg.Settings.MaxOutput))}
		outcome := supervise(a.ctx, function, output, rec.MaxDurationMS, r.cfg.Settings.StopGrace)
		output.close()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.finish(a, keeper.Report{ID: a.id, Outcome: &outcome}, nil)
	})
}

// supervise calls a function, and returns its outcome. One that is told to stop gets
// the usual grace. A goroutine cannot be killed, so after that the job ends without it.
func supervise(ctx context.Context, function Function, output io.Writer, maxDurationMS int64, grace time.Duration) codec.Outcome {
	if maxDurationMS > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, protocol.Millis(maxDurationMS), fmt.Errorf("%w after %d ms", errTimedOut, maxDurationMS))
		defer cancel()
	}
	exitCode := 2 // as a Go program that panics
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		defer func() {
			if cause := recover(); cause != nil {
				_, _ = fmt.Fprintf(output, "panic: %v\n\n%s", cause, debug.Stack())
			}
		}()
		err := function(ctx, output)
		exitCode = 0
		if err != nil {
			exitCode = 1
			_, _ = fmt.Fprintln(output, err)
		}
	}()
	select {
	case <-returned:
		if ctx.Err() == nil {
			return codec.Outcome{Cause: codec.Exited, ExitCode: &exitCode}
		}
	case <-ctx.Done():
	}
	outcome := codec.Outcome{Cause: codec.Stopped, Detail: context.Cause(ctx).Error()}
	if errors.Is(context.Cause(ctx), errTimedOut) {
		outcome.Cause = codec.Timeout
	}
	select {
	case <-returned:
	case <-time.After(grace):
		outcome.Detail += "; its function has not returned"
	}
	return outcome
}

// functionOutput is a ring that several goroutines may write.
type functionOutput struct {
	id    string
	table *jobtable.Table

	mu   sync.Mutex
	ring *ring.Writer // nil once the job has ended
}

func (o *functionOutput) Write(p []byte) (int, error) {
	defer o.table.Wake(o.id)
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
