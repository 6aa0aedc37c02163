package procstate

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/protocol"
)

const (
	resources     = unix.RLIMIT_RTTIME + 1
	ioprioProcess = 1 // IOPRIO_WHO_PROCESS
	oomScoreFile  = "/proc/self/oom_score_adj"
)

// readOwn fills in the parts of s that are read in a Linux-specific way.
func readOwn(s *protocol.ProcessState) {
	s.Umask = 0o077 // a safe default, if /proc does not say
	status, _ := os.ReadFile("/proc/self/status")
	for line := range strings.Lines(string(status)) {
		switch name, value, _ := strings.Cut(line, ":"); name {
		case "Umask":
			umask, _ := strconv.ParseInt(strings.TrimSpace(value), 8, 0)
			s.Umask = int(umask)
		case "Gid", "Groups", "NoNewPrivs":
			s.Rights += line
		}
	}
	// Linux keeps the following for each thread. Tools such as nice show and change the main thread's.
	pid := os.Getpid()
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, pid); err == nil {
		s.Nice = 20 - priority // the system call returns 20 minus the nice value
	}
	if policy, _, errno := unix.RawSyscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(pid), 0, 0); errno == 0 {
		s.Rights += "Policy: " + strconv.Itoa(int(policy))
	}
	if priority, _, errno := unix.RawSyscall(unix.SYS_IOPRIO_GET, ioprioProcess, uintptr(pid), 0); errno == 0 {
		s.IOPriority = int(priority)
	}
	var cpus unix.CPUSet
	_ = unix.SchedGetaffinity(pid, &cpus) // on failure the list stays empty, and is not applied
	for cpu, count := 0, cpus.Count(); len(s.CPUs) < count; cpu++ {
		if cpus.IsSet(cpu) {
			s.CPUs = append(s.CPUs, cpu)
		}
	}
	score, _ := os.ReadFile(oomScoreFile)
	s.OOMScore, _ = strconv.Atoi(strings.TrimSpace(string(score)))
}

// applyScheduling sets this thread's CPUs and I/O priority, and the process's OOM score.
func applyScheduling(s *protocol.ProcessState) {
	var cpus unix.CPUSet
	for _, cpu := range s.CPUs {
		cpus.Set(cpu)
	}
	scheduleThread(0, &cpus, s.IOPriority)
	_ = os.WriteFile(oomScoreFile, []byte(strconv.Itoa(s.OOMScore)), 0o600)
}

func scheduleThread(thread int, cpus *unix.CPUSet, ioPriority int) {
	_ = unix.SchedSetaffinity(thread, cpus)
	_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, ioprioProcess, uintptr(thread), uintptr(ioPriority))
}

// ResetScheduling gives every thread the normal priority and all CPUs, as far as that is permitted.
func ResetScheduling() {
	var all unix.CPUSet
	all.Fill()
	threads, _ := os.ReadDir("/proc/self/task")
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		scheduleThread(thread, &all, 0)
		if priority, err := unix.Getpriority(unix.PRIO_PROCESS, thread); err == nil && priority < 20 {
			_ = unix.Setpriority(unix.PRIO_PROCESS, thread, 0)
		}
	}
}

// ThisProgram returns a path that runs this same version, even after its file is replaced or removed.
func ThisProgram() (string, error) { return "/proc/self/exe", nil }
