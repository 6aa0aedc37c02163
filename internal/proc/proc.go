// Package proc identifies processes and ends a job's whole tree.
//
// A process is known by its pid and its start time together, so a pid that has
// been reused is never taken for it.
package proc

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Variables by which processes are recognised.
const (
	JobVariable     = "JOBCAR_JOB_ID"
	KeeperVariable  = "JOBCAR_KEEPER"
	ServiceVariable = "JOBCAR_SERVICE"
)

// ID is one process, for all time.
type ID struct {
	PID   int    `json:"pid"`
	Start string `json:"start"`
}

// info is one row of the process table.
type info struct {
	ID
	parent, group int
	zombie        bool
	job           string // the value of JobVariable
	keeper        string // the value of KeeperVariable
	service       bool
}

// Identify returns the process that has pid now, which may be a zombie.
// If there is none, the ID matches no process.
func Identify(pid int) ID {
	p, _ := stat(pid)
	return ID{PID: pid, Start: p.Start}
}

// Alive reports whether the process has not yet exited.
func (id ID) Alive() bool {
	p, ok := stat(id.PID)
	return ok && p.ID == id && !p.zombie
}

// Parent returns the process's parent, or an ID of no process if it has gone.
func (id ID) Parent() ID {
	p, ok := stat(id.PID)
	if !ok || p.ID != id {
		return ID{}
	}
	return Identify(p.parent)
}

// startedBefore compares start times, which within one boot differ only in a number.
func startedBefore(a, b ID) bool {
	return cmp.Or(cmp.Compare(len(a.Start), len(b.Start)), cmp.Compare(a.Start, b.Start)) < 0
}

// Signal sends the signals to the process, if it still exists.
func (id ID) Signal(signals ...syscall.Signal) {
	// On Linux the handle pins the process, so the pid cannot change hands
	// between the check and the signal.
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

// IsService reports whether the process is one that jobcar launched.
func (id ID) IsService() bool {
	var p info
	p.readEnvironment(environment(id.PID))
	return p.service
}

// Until checks done at growing intervals. No portable event tells of the death
// of a process that is not a child, and this runs only while one is dying.
func Until(ctx context.Context, done func() bool) error {
	pace := backoff.NewExponentialBackOff(backoff.WithInitialInterval(time.Millisecond),
		backoff.WithMaxInterval(100*time.Millisecond), backoff.WithMaxElapsedTime(0))
	return backoff.Retry(func() error {
		if done() {
			return nil
		}
		return syscall.EAGAIN
	}, backoff.WithContext(pace, ctx))
}

// readEnvironment notes what p's NUL-separated environment says of it.
func (p *info) readEnvironment(block []byte) {
	for entry := range bytes.SplitSeq(block, []byte{0}) {
		if job, ok := bytes.CutPrefix(entry, []byte(JobVariable+"=")); ok {
			p.job = string(job)
		}
		if keeper, ok := bytes.CutPrefix(entry, []byte(KeeperVariable+"=")); ok {
			p.keeper = string(keeper)
		}
		p.service = p.service || bytes.HasPrefix(entry, []byte(ServiceVariable+"="))
	}
}
