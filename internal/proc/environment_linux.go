package proc

import (
	"bytes"
	"os"
	"strings"
	"time"
)

// environment returns nothing for a process that has gone, or that is another user's.
//
// Linux shows an empty environment while a process is in exec. A process that has left its
// job's group is known only by its variables, so this waits a little for the exec to end.
func environment(pid int) []string {
	const attempts, pause = 200, time.Millisecond
	for range attempts {
		text, err := readEnvironment(pid)
		if err != nil {
			return nil
		}
		if text != "" {
			return strings.Split(strings.TrimSuffix(text, "\x00"), "\x00")
		}
		if !expectsEnvironment(pid) {
			return nil
		}
		time.Sleep(pause)
	}
	return nil
}

// readEnvironment takes any usual environment in one read, since an exec between two would cut it short.
func readEnvironment(pid int) (string, error) {
	file, err := os.Open(procPath(pid, "environ"))
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text := bytes.NewBuffer(make([]byte, 0, 32<<10))
	_, err = text.ReadFrom(file)
	return text.String(), err
}

// expectsEnvironment reports whether a process is in exec, or has an environment by now.
// Package procfs does not give the environment's bounds.
func expectsEnvironment(pid int) bool {
	// These are the fields' numbers in proc_pid_stat(5). The state follows the name, which can have spaces.
	const state, memorySize, codeStart, envStart, envEnd = 3, 23, 26, 50, 51
	line, _ := os.ReadFile(procPath(pid, "stat")) // one that has gone has no fields
	fields := strings.Fields(string(line[bytes.LastIndexByte(line, ')')+1:]))
	if len(fields) <= envEnd-state {
		return false
	}
	field := func(number int) string { return fields[number-state] }
	if field(memorySize) == "0" { // a kernel thread, or a process that has exited
		return false
	}
	return field(codeStart) == "0" || field(envStart) != field(envEnd)
}
