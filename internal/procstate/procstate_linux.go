package procstate

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

const (
	resources     = unix.RLIMIT_RTTIME + 1
	ioprioProcess = 1 // IOPRIO_WHO_PROCESS
	oomScoreFile  = "/proc/self/oom_score_adj"
)

func readOwn(s *codec.ProcessState) {
	s.Umask = 0o077 // the safe one, if /proc does not say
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
	// These are each thread's own, and the main thread's are the ones that tools show and change.
	pid := os.Getpid()
	if priority, err := unix.Getpriority(unix.PRIO_PROCESS, pid); err == nil {
		s.Nice = 20 - priority // the kernel avoids a negative result
	}
	if policy, _, errno := unix.RawSyscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(pid), 0, 0); errno == 0 {
		s.Rights += "Policy: " + strconv.Itoa(int(policy))
	}
	if priority, _, errno := unix.RawSyscall(unix.SYS_IOPRIO_GET, ioprioProcess, uintptr(pid), 0); errno == 0 {
		s.IOPriority = int(priority)
	}
	var cpus unix.CPUSet
	_ = unix.SchedGetaffinity(pid, &cpus) // then there are none, and none are set
	for cpu, count := 0, cpus.Count(); len(s.CPUs) < count; cpu++ {
		if cpus.IsSet(cpu) {
			s.CPUs = append(s.CPUs, cpu)
		}
	}
	score, _ := os.ReadFile(oomScoreFile)
	s.OOMScore, _ = strconv.Atoi(strings.TrimSpace(string(score)))
}

func takeOnScheduling(s *codec.ProcessState) {
	var cpus unix.CPUSet
	for _, cpu := range s.CPUs {
		cpus.Set(cpu)
	}
	schedule(0, &cpus, s.IOPriority)
	_ = os.WriteFile(oomScoreFile, []byte(strconv.Itoa(s.OOMScore)), 0o600)
}

func schedule(thread int, cpus *unix.CPUSet, ioPriority int) {
	_ = unix.SchedSetaffinity(thread, cpus)
	_, _, _ = unix.RawSyscall(unix.SYS_IOPRIO_SET, ioprioProcess, uintptr(thread), uintptr(ioPriority))
}

// ResetScheduling undoes a lowered priority and a choice of CPUs, as far as this process may.
func ResetScheduling() {
	var all unix.CPUSet
	all.Fill()
	threads, _ := os.ReadDir("/proc/self/task")
	for _, entry := range threads {
		thread, _ := strconv.Atoi(entry.Name())
		schedule(thread, &all, 0)
		if priority, err := unix.Getpriority(unix.PRIO_PROCESS, thread); err == nil && priority < 20 {
			_ = unix.Setpriority(unix.PRIO_PROCESS, thread, 0)
		}
	}
}

// thisProgram stays this version when its file is replaced or removed.
func thisProgram() (string, error) { return "/proc/self/exe", nil }
