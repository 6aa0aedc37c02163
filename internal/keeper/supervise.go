package keeper

import (
	"context"
	"os"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
)

// supervise restarts the sidecar whenever it is gone and has work to do. It
// returns when the keeper is no longer needed.
func (k *keeper) supervise(ctx context.Context) {
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond),
		backoff.WithMaxInterval(10*time.Second), backoff.WithMaxElapsedTime(0))
	for {
		restart, exit := k.nextStep()
		if exit {
			return
		}
		if restart == nil {
			delays.Reset()
			select {
			case <-k.changed:
				continue
			case <-ctx.Done():
				return
			}
		}
		if _, err := os.Stat(string(k.dir)); os.IsNotExist(err) {
			return // the home was removed
		}
		k.restartSidecar(ctx, restart)
		// A sidecar that cannot start, or dies at once, is retried at growing intervals.
		select {
		case <-time.After(delays.NextBackOff()):
		case <-ctx.Done():
			return
		}
	}
}

// nextStep decides whether to restart the sidecar, to exit, or neither.
func (k *keeper) nextStep() (restart *RestartSpec, exit bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.sidecar != nil {
		return nil, false
	}
	if k.closeMode == Shutdown {
		return nil, true
	}
	if k.restartSpec != nil {
		hasNews := len(k.exits.reports) > 0 || k.unreported
		died := k.closeMode == ""
		if hasNews || died && (k.restartSpec.WithoutJobs || len(k.jobs) > 0) {
			return k.restartSpec, false
		}
	}
	return nil, len(k.jobs) == 0 && k.openDrains == 0
}

func (k *keeper) restartSidecar(ctx context.Context, spec *RestartSpec) {
	if _, err := os.Stat(spec.Launch.Executable); err != nil {
		spec.Launch.Executable = "" // its file is gone, so use the keeper's own program
	}
	conn, err := spec.Launch.Ensure(ctx)
	if err != nil {
		k.log.Warn("cannot restart the sidecar yet", "error", err)
		return
	}
	_ = conn.Close()
}

// stopAll stops the jobs that would otherwise be left without a parent. Their
// exit statuses stay in the journal, for the next keeper to report.
//
// It returns with k.mu held, so that no job can start before the process exits.
func (k *keeper) stopAll() {
	k.mu.Lock()
	k.stopping = true
	for len(k.jobs) > 0 {
		for _, j := range k.jobs {
			j.stop(codec.Stopped)
		}
		k.mu.Unlock()
		<-k.changed
		k.mu.Lock()
	}
}
