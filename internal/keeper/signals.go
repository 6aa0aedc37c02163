package keeper

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/home"
)

// The keeper is every job's $PPID. If a signal were enough to end it, one job's
// `kill $PPID` would end all the others. So it obeys SIGTERM in two cases only:
// after AllowStop, and when its sidecar shuts down at about the same time, as
// happens when the system shuts down.

// shutdownWindow is how close in time a SIGTERM and the sidecar's exit must be to count as a shutdown.
const shutdownWindow = 2 * time.Second

// AllowStop makes the session's keeper obey the next SIGTERM, by stopping its jobs and exiting.
func AllowStop(dir home.Session) error { return os.WriteFile(stopFile(dir), nil, 0o600) }

func stopFile(dir home.Session) string { return dir.Keeper().Path("stop") }

// catchSignals keeps this process alive through every signal that can be caught,
// and returns a channel that receives SIGTERM. The signals are caught rather than
// ignored, because jobs would inherit the ignoring.
func catchSignals() <-chan os.Signal {
	signal.Reset(syscall.SIGTERM, syscall.SIGINT) // package service would cancel the context for these
	sigterm := make(chan os.Signal, 1)
	signal.Notify(sigterm, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT,
		syscall.SIGILL, syscall.SIGTRAP, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGSYS)
	return sigterm
}

// untilTerminated returns a context that is also cancelled by a SIGTERM that the keeper obeys.
func (k *keeper) untilTerminated(ctx context.Context) context.Context {
	_ = os.Remove(stopFile(k.dir)) // if there is one, it was meant for an earlier keeper
	sigterm := catchSignals()
	ctx, cancel := context.WithCancel(ctx)
	go func() { // ends with the process
		defer cancel()
		var signalledAt, sidecarLeftAt time.Time
		for {
			select {
			case <-sigterm:
				if os.Remove(stopFile(k.dir)) == nil {
					return
				}
				signalledAt = time.Now()
				k.log.Warn("SIGTERM alone does not end a keeper; `jobcar down` does")
			case <-k.sidecarLeft:
				sidecarLeftAt = time.Now()
			}
			if time.Since(signalledAt) < shutdownWindow && time.Since(sidecarLeftAt) < shutdownWindow && k.currentSidecar() == nil {
				return
			}
		}
	}()
	return ctx
}
