package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func usageOf(pid int) (u usage, err error) {
	// The process's CPU clock, as clock_getcpuclockid(3) makes it. /proc counts
	// only whole ticks.
	var cpu unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &cpu); err != nil {
		return u, err
	}
	memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return u, err
	}
	var size, resident int64
	_, err = fmt.Sscan(string(memory), &size, &resident)
	return usage{time.Duration(cpu.Nano()), resident * int64(os.Getpagesize())}, err
}
