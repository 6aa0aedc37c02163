package keeper

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/home"
)

// The keeper is every job's $PPID, so a signal alone never ends it: one job's
// `kill $PPID` would end them all. It obeys SIGTERM after AllowStop, and when its
// sidecar is told to leave at the same time, as in a system's shutdown.

// sameTime is how close a SIGTERM and the sidecar's parting are in a shutdown.
const sameTime = 2 * time.Second

// AllowStop makes the session's keeper take the next SIGTERM as an order to stop its jobs and leave.
func AllowStop(dir home.Session) error { return os.WriteFile(stopFile(dir), nil, 0o600) }

func stopFile(dir home.Session) string { return dir.Keeper().Path("stop") }

// catchSignals keeps this process alive through every signal that can be caught,
// and returns a channel for SIGTERM. Ignoring them would pass that on to jobs.
func catchSignals() <-chan os.Signal {
	signal.Reset(syscall.SIGTERM, syscall.SIGINT) // which end a service's context
	terms := make(chan os.Signal, 1)
	signal.Notify(terms, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT,
		syscall.SIGILL, syscall.SIGTRAP, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGSYS)
	return terms
}

// untilTerminated returns a context that also ends at a SIGTERM which is to be obeyed.
func (k *keeper) untilTerminated(ctx context.Context) context.Context {
	_ = os.Remove(stopFile(k.dir)) // one that was meant for an earlier keeper
	terms := catchSignals()
	ctx, end := context.WithCancel(ctx)
	go func() { // it ends with the process
		defer end()
		var terminated, parted time.Time
		for {
			select {
			case <-terms:
				if os.Remove(stopFile(k.dir)) == nil {
					return
				}
				terminated = time.Now()
				k.log.Warn("SIGTERM alone does not end a keeper; `jobcar down` does")
			case <-k.parted:
				parted = time.Now()
			}
			if time.Since(terminated) < sameTime && time.Since(parted) < sameTime && !k.hasSidecar() {
				return
			}
		}
	}()
	return ctx
}

func (k *keeper) hasSidecar() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.sidecar != nil
}
