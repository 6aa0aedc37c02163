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

// HandoverTimeout is how long a new service waits for its predecessor to leave.
const HandoverTimeout = 15 * time.Second

// The descriptors that Launch passes on.
const reportFD, turnFD = 3, 4

// Process is what a service knows of its own start.
type Process struct {
	Slot Slot
	Spec []byte
	Log  *slog.Logger
	// LogFile is where Log writes.
	LogFile io.Writer
	// Ready tells the launcher that the socket is being served.
	Ready func()
}

// Main is the body of a service. Its context ends on SIGTERM.
type Main func(ctx context.Context, p Process) error

var defined = map[Role]bool{}

// Defined reports whether this program can be launched in the role.
func Defined(role Role) bool { return defined[role] }

// Define is called from the init function of the role's package. If this
// process was launched in that role, Define runs main and never returns. That
// is how a program which embeds jobcar needs no second binary.
func Define(role Role, main Main) {
	defined[role] = true
	if len(os.Args) != 4 || os.Getenv(proc.ServiceVariable) != string(role) {
		return
	}
	// The goroutine that runs init is tied to its thread, and slow to wake.
	status := make(chan int)
	go func() { status <- run(Slot{Dir: os.Args[3], Role: role}, main) }()
	os.Exit(<-status)
}

func run(slot Slot, main Main) int {
	closeInherited()
	// A signal that the launcher ignored would stay ignored in every job, unless caught.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	resetProcess()
	file := &boundedLog{file: os.Stderr, path: slot.Path("log")}
	log := slog.New(slog.NewTextHandler(file, nil))
	ctx := launched.begin(slot, log)

	var once sync.Once
	report := func(outcome codec.Failure) {
		once.Do(func() {
			_, _ = syscall.Write(reportFD, marshal.JSON.Encode(outcome)) // the launcher may be gone
			_ = syscall.Close(reportFD)
			_ = syscall.Close(turnFD)
		})
	}
	err := main(ctx, Process{Slot: slot, Spec: []byte(os.Getenv(specVariable)), Log: log, LogFile: file, Ready: func() { report(codec.Failure{}) }})
	if err != nil {
		log.Error("giving up", "error", err)
		report(codec.Failure{Error: codec.AsError(err)})
		return 1
	}
	return 0
}

// resetProcess undoes what the launcher's caller had set for itself. Hard limits
// stay, and so does nice without privileges: see the keeper's spawner.
func resetProcess() {
	const usualUmask, usualStack = 0o022, 8 << 20
	syscall.Umask(usualUmask)
	procstate.ResetScheduling()
	_ = os.Chdir("/") // it only keeps a directory busy otherwise
	for _, resource := range []int{unix.RLIMIT_AS, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_MEMLOCK, unix.RLIMIT_NOFILE, unix.RLIMIT_NPROC} {
		setSoftLimit(resource, math.MaxUint64)
	}
	setSoftLimit(unix.RLIMIT_STACK, usualStack)
	setSoftLimit(unix.RLIMIT_CORE, 0)
}

// setSoftLimit goes as far as the hard limit allows.
func setSoftLimit(resource int, wanted uint64) {
	var limit syscall.Rlimit
	if syscall.Getrlimit(resource, &limit) == nil {
		limit.Cur = min(wanted, limit.Max)
		_ = syscall.Setrlimit(resource, &limit) // macOS refuses unlimited files, and Go has raised those
	}
}

// closeInherited lets go of the pipes and locks that the launcher's own caller
// left open. Only those lack the close-on-exec flag.
func closeInherited() {
	syscall.CloseOnExec(reportFD)
	syscall.CloseOnExec(turnFD)
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > turnFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
