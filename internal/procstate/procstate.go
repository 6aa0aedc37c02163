// Package procstate reads a process's umask, priority, limits and similar state,
// and gives a job the state of its caller.
//
// Go cannot run code between fork and exec, so the state is applied in up to three ways:
//
//   - The job's shell sets what often differs between callers: see [ShellCommands].
//   - If anything else differs, this program runs first and sets it: see [Through].
//   - No process can give itself a lower nice value or a higher hard limit. Those
//     must be inherited from a process that already has them: see [Reaches].
package procstate

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/protocol"
)

// ignoredAtStart lists the signals that this process inherited as ignored. It is
// read before the program can install handlers. Only SIGHUP and SIGINT matter: Go
// installs its own handlers for the others, so children never inherit their state.
var ignoredAtStart = func() (ignored []int) {
	for _, number := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(number) {
			ignored = append(ignored, int(number))
		}
	}
	return ignored
}()

// Own returns the state that a child of this process would have.
func Own() *protocol.ProcessState {
	s := &protocol.ProcessState{Ignored: ignoredAtStart, Limits: make([]protocol.Limit, resources)}
	for resource := range s.Limits {
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(resource, &limit) // fails only for an unknown resource
		s.Limits[resource] = protocol.Limit{Soft: limit.Cur, Hard: limit.Max}
	}
	files := &s.Limits[unix.RLIMIT_NOFILE]
	files.Soft = inheritedOpenFiles(files.Soft)
	readOwn(s)
	return s
}

// Valid reports whether s could be a state on this system.
func Valid(s *protocol.ProcessState) bool { return len(s.Limits) == resources }

// Reaches reports whether a child of a process in state from can switch to state to, without privileges.
func Reaches(from, to *protocol.ProcessState) bool {
	for resource, limit := range to.Limits {
		if limit.Hard > from.Limits[resource].Hard {
			return false
		}
	}
	return to.Nice >= from.Nice && to.OOMScore >= from.OOMScore && to.Rights == from.Rights
}

// Key returns a short name that is the same for states that can reach each other.
func Key(s *protocol.ProcessState) string {
	text := fmt.Append(nil, s.Nice, s.OOMScore, s.Rights)
	for _, limit := range s.Limits {
		text = fmt.Append(text, " ", limit.Hard)
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}

// ShellSuffices reports whether ShellCommands alone can turn state from into state to.
func ShellSuffices(from, to *protocol.ProcessState) bool {
	for resource, limit := range to.Limits {
		had := from.Limits[resource]
		if limit.Hard != had.Hard || limit.Soft != had.Soft && !slices.Contains(setByShell, resource) {
			return false
		}
	}
	return to.Nice == from.Nice && to.OOMScore == from.OOMScore && to.IOPriority == from.IOPriority && slices.Equal(to.CPUs, from.CPUs)
}

// OwnCaller describes this process as the caller of a job. A local client sends that
// with each start.
func OwnCaller() *protocol.Caller {
	dir, _ := os.Getwd() // if it is gone, the sidecar says so
	return &protocol.Caller{Dir: dir, Env: strings.Join(os.Environ(), "\x00"), State: Own()}
}
