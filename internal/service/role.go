package service

import (
	"context"
	"io"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/procstate"
)

// HandoverTimeout is how long a new service waits for the previous one to release the slot.
const HandoverTimeout = 15 * time.Second

// The descriptors that a launched service inherits.
const (
	resultFD     = 3 // a pipe, to tell the launcher whether the start succeeded
	launchLockFD = 4
)

// Process is what a service's Main is given.
type Process struct {
	Slot Slot
	Spec []byte // from Launch.Spec
	Log  *slog.Logger
	// LogFile is where Log writes.
	LogFile io.Writer
	// Ready tells the launcher that the socket is being served.
	Ready func()
}

// Main is the main function of a service. SIGTERM and SIGINT cancel its context.
type Main func(ctx context.Context, p Process) error

var defined = map[Role]bool{}

// Defined reports whether this program can be launched in the role.
func Defined(role Role) bool { return defined[role] }

// Define registers a role's main function. Call it from an init function. If this
// process was launched in that role, Define runs main and exits. That is why a
// program that embeds jobcar needs no second binary.
func Define(role Role, main Main) {
	defined[role] = true
	if len(os.Args) != 4 || os.Getenv(proc.ServiceVariable) != string(role) {
		return
	}
	// Go locks the goroutine that runs init to the main thread, so main gets an ordinary one.
	status := make(chan int)
	go func() { status <- run(Slot{Dir: os.Args[3], Role: role}, main) }()
	os.Exit(<-status)
}

// run prepares this process, runs main, and returns the exit status.
func run(slot Slot, main Main) int {
	closeInherited()
	// If the launcher ignored these signals, every job would inherit that. Catching them undoes it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	resetProcess()
	file := &boundedLog{file: os.Stderr, path: slot.Path("log")}
	log := slog.New(slog.NewTextHandler(file, nil))
	ctx := launched.start(slot, log)

	var once sync.Once
	tellLauncher := func(outcome codec.Failure) {
		once.Do(func() {
			_, _ = syscall.Write(resultFD, marshal.JSON.Encode(outcome)) // the launcher may be gone
			_ = syscall.Close(resultFD)
			_ = syscall.Close(launchLockFD)
		})
	}
	p := Process{
		Slot:    slot,
		Spec:    []byte(os.Getenv(specVariable)),
		Log:     log,
		LogFile: file,
		Ready:   func() { tellLauncher(codec.Failure{}) },
	}
	if err := main(ctx, p); err != nil {
		log.Error("giving up", "error", err)
		tellLauncher(codec.Failure{Error: codec.AsError(err)})
		return 1
	}
	return 0
}

// resetProcess replaces the umask, priority and soft limits that the service
// inherited with ordinary ones. It cannot raise a hard limit, nor lower the nice
// value without privileges. The keeper's spawner deals with those.
func resetProcess() {
	const defaultUmask, defaultStack = 0o022, 8 << 20
	syscall.Umask(defaultUmask)
	procstate.ResetScheduling()
	_ = os.Chdir("/") // so as not to keep the launcher's directory busy
	for _, resource := range []int{unix.RLIMIT_AS, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_MEMLOCK, unix.RLIMIT_NOFILE, unix.RLIMIT_NPROC} {
		setSoftLimit(resource, math.MaxUint64)
	}
	setSoftLimit(unix.RLIMIT_STACK, defaultStack)
	setSoftLimit(unix.RLIMIT_CORE, 0)
}

// setSoftLimit sets a soft limit to wanted, or to the hard limit if that is lower.
func setSoftLimit(resource int, wanted uint64) {
	var limit syscall.Rlimit
	if syscall.Getrlimit(resource, &limit) == nil {
		limit.Cur = min(wanted, limit.Max)
		_ = syscall.Setrlimit(resource, &limit) // macOS refuses unlimited open files, but Go has already raised that limit
	}
}

// closeInherited closes the pipes and locks that leaked in from the launcher's own
// parent, who may be waiting for them to close. They can be recognised by lacking
// the close-on-exec flag, which Go sets on everything that it opens.
func closeInherited() {
	syscall.CloseOnExec(resultFD)
	syscall.CloseOnExec(launchLockFD)
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > launchLockFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
