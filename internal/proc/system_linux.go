package proc

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// bootID is part of every ID, because Linux counts start times from the boot.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
})

// stat returns a process's row, without its markers.
func stat(pid int) (info, bool) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return info{}, false
	}
	s, err := process.Stat()
	if err != nil {
		return info{}, false
	}
	return info{
		ID:     ID{PID: pid, Start: bootID() + "/" + strconv.FormatUint(s.Starttime, 10)},
		parent: s.PPID,
		group:  s.PGRP,
		// A process whose main thread has exited shows as Z while its other threads still run.
		zombie:    s.State == "X" || s.State == "Z" && s.NumThreads == 1,
		suspended: s.State == "T" || s.State == "t",
	}, true
}

func allPIDs() (pids []int) {
	processes, _ := procfs.AllProcs() // without /proc there are none
	for _, process := range processes {
		pids = append(pids, process.PID)
	}
	return pids
}

// table returns every process, with its markers.
func table() (all []info) {
	for _, pid := range allPIDs() {
		if p, found := stat(pid); found {
			p.readMarkers()
			all = append(all, p)
		}
	}
	return all
}

// readInvocation does not use procfs, which drops empty arguments from the end of a command line.
func readInvocation(pid int) (Invocation, error) {
	program, programErr := os.Readlink(procPath(pid, "exe"))
	args, argsErr := os.ReadFile(procPath(pid, "cmdline"))
	env, envErr := os.ReadFile(procPath(pid, "environ"))
	return Invocation{
		Program: strings.TrimSuffix(program, " (deleted)"), // the kernel adds this once the file is replaced
		Args:    strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00"),
		Env:     strings.FieldsFunc(string(env), func(r rune) bool { return r == 0 }),
	}, errors.Join(programErr, argsErr, envErr)
}

// sharesMounts reports whether a path means the same to a process as to this one.
func sharesMounts(pid int) bool {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	other, _ := os.Readlink(procPath(pid, "ns/mnt"))
	return own == other
}

// Executable returns a path that runs this program, even if its file has been removed.
func Executable() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(path); os.IsNotExist(err) {
		return procPath(os.Getpid(), "exe"), nil
	}
	return path, nil
}

func procPath(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }
