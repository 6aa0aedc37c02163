package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usageOf returns nothing for a process that is gone: its parent has its CPU time then.
func usageOf(pid int) (u usage) {
	// The process's CPU clock, as clock_getcpuclockid(3) makes it. /proc counts
	// only whole ticks, which has to do for its children.
	var cpu unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &cpu)
	u.cpu = time.Duration(cpu.Nano())
	const tick, cutime = 10 * time.Millisecond, 13 // counted from the field after the name
	stat := procFile(pid, "stat")
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > cutime+1 {
		for _, field := range fields[cutime : cutime+2] {
			ticks, _ := strconv.Atoi(field)
			u.reapedCPU += time.Duration(ticks) * tick
		}
	}
	memory := append(procFile(pid, "smaps_rollup"), procFile(pid, "status")...)
	u.rss = procField(memory, "Rss", "%d") << 10
	u.pss = procField(memory, "Pss", "%d") << 10
	u.peakRSS = procField(memory, "VmHWM", "%d") << 10
	return u
}

func procFile(pid int, name string) []byte {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return content
}

func procField(content []byte, name, format string) (value int64) {
	_, rest, _ := bytes.Cut(content, []byte("\n"+name+":"))
	_, _ = fmt.Sscanf(string(rest), format, &value)
	return value
}

func descendants(pid int) (all []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(word)
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}
