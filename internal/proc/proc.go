// Package proc identifies and inspects processes, and ends all the processes of a job.
//
// A process is identified by its pid together with its start time, so a pid that
// the system has reused is never mistaken for it.
package proc

import (
	"cmp"
	"context"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// The environment variables that mark a process as part of a job, or as one of jobcar's services.
const (
	JobVariable     = "JOBCAR_JOB_ID"
	KeeperVariable  = "JOBCAR_KEEPER"
	ServiceVariable = "JOBCAR_SERVICE"
)

// ID identifies one process, even after its pid has been reused.
type ID struct {
	PID   int    `json:"pid"`
	Start string `json:"start"`
}

// info is one row of the process table.
type info struct {
	ID
	parent, group int
	zombie        bool
	suspended     bool

	// These are set by readMarkers.
	job     string // the value of JobVariable
	keeper  string // the value of KeeperVariable
	service bool   // ServiceVariable is set
}

// readMarkers fills in what the process's environment says about it.
func (p *info) readMarkers() {
	for _, entry := range environment(p.PID) {
		if job, ok := strings.CutPrefix(entry, JobVariable+"="); ok {
			p.job = job
		}
		if keeper, ok := strings.CutPrefix(entry, KeeperVariable+"="); ok {
			p.keeper = keeper
		}
		if strings.HasPrefix(entry, ServiceVariable+"=") {
			p.service = true
		}
	}
}

// Identify returns the process that has the pid now, which may be a zombie.
// If there is none, the ID matches no process.
func Identify(pid int) ID {
	p, _ := stat(pid)
	return ID{PID: pid, Start: p.Start}
}

// lookup returns the process's row, unless it has been reaped.
func (id ID) lookup() (info, bool) {
	p, found := stat(id.PID)
	return p, found && p.ID == id
}

// Alive reports whether the process has not yet exited.
func (id ID) Alive() bool {
	p, found := id.lookup()
	return found && !p.zombie
}

// Suspended reports whether a signal or a debugger has stopped the process.
func (id ID) Suspended() bool {
	p, found := id.lookup()
	return found && p.suspended
}

// Parent returns the process's parent, or the zero ID if the process has gone.
func (id ID) Parent() ID {
	p, found := id.lookup()
	if !found {
		return ID{}
	}
	return Identify(p.parent)
}

// IsService reports whether the process is one of jobcar's services.
func (id ID) IsService() bool {
	p := info{ID: id}
	p.readMarkers()
	return p.service
}

// Signal sends the signals to the process, if it still exists.
func (id ID) Signal(signals ...syscall.Signal) {
	// On Linux the handle is a pidfd, so the signal cannot reach another process
	// that gets the pid after the check.
	handle, err := os.FindProcess(id.PID)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if id.Alive() {
		for _, signal := range signals {
			_ = handle.Signal(signal) // it may have exited since
		}
	}
}

// startedBefore compares two processes of the same boot. Their Start fields
// differ only in a decimal number, so the shorter one is the earlier.
func startedBefore(a, b ID) bool {
	return cmp.Or(cmp.Compare(len(a.Start), len(b.Start)), cmp.Compare(a.Start, b.Start)) < 0
}

// Until polls done at growing intervals, until it returns true or ctx ends. It is
// for short waits, such as for the exit of a process that is not a child, for
// which there is no portable event.
func Until(ctx context.Context, done func() bool) error {
	intervals := backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Millisecond),
		backoff.WithMaxInterval(100*time.Millisecond), backoff.WithMaxElapsedTime(0))
	return backoff.Retry(func() error {
		if done() {
			return nil
		}
		return syscall.EAGAIN
	}, backoff.WithContext(intervals, ctx))
}
