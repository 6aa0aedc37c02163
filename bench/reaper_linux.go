package main

import (
	"errors"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// reap runs the driver and adopts its orphans. Once the driver has ended, it
// ends them too, and returns when none is left.
func reap(driver *exec.Cmd) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	driver.Stdin = os.Stdin
	driver.Stdout = os.Stdout
	if err := driver.Start(); err != nil {
		return err
	}
	for {
		switch pid, err := unix.Wait4(-1, nil, 0, nil); {
		case errors.Is(err, unix.ECHILD):
			return nil
		case pid == driver.Process.Pid:
			go endDescendants()
		}
	}
}

func endDescendants() {
	const grace = 5 * time.Second
	for signal := unix.SIGTERM; ; signal = unix.SIGKILL {
		for _, pid := range descendants(os.Getpid()) {
			_ = unix.Kill(pid, signal)
		}
		time.Sleep(grace)
	}
}
