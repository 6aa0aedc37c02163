package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"

	"github.com/jobcar/jobcar/sidecar/client"
)

// stopper stops jobs on Ctrl-C. A second Ctrl-C ends the command at once, and
// any other death leaves the jobs running.
type stopper struct {
	interrupted context.Context
	release     context.CancelFunc
	stop        func(jobID string)
	finished    chan struct{}
	watching    sync.WaitGroup
}

func newStopper(ctx context.Context, c *client.Client) *stopper {
	s := &stopper{finished: make(chan struct{})}
	s.interrupted, s.release = signal.NotifyContext(ctx, os.Interrupt)
	s.stop = func(jobID string) { _, _ = c.Stop(ctx, jobID) } // the job's result tells how it went
	context.AfterFunc(s.interrupted, s.release)
	return s
}

func (s *stopper) add(jobID string) {
	s.watching.Go(func() {
		select {
		case <-s.interrupted.Done():
			s.stop(jobID)
		case <-s.finished:
		}
	})
}

// close returns the command's outcome, which after Ctrl-C is the shell's usual status.
func (s *stopper) close(err error) error {
	const afterSIGINT = 130
	close(s.finished)
	s.watching.Wait()
	if err == nil && s.interrupted.Err() != nil {
		return exitStatus(afterSIGINT)
	}
	return err
}
