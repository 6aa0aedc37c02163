package proc

import (
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// clockAgrees is set once /proc has given a child the start time that the clock did.
// An emulated kernel may have start times of its own.
var clockAgrees atomic.Bool

// Spawned runs spawn, and identifies the child whose pid it returns.
//
// A start time is the tick of the boot clock in which the child was made. So
// unless that ticks meanwhile, the costly first look into /proc/PID is spared.
func Spawned(spawn func() (pid int, err error)) (ID, error) {
	before := bootTicks()
	pid, err := spawn()
	if err != nil {
		return ID{}, err
	} else if bootTicks() != before {
		return Identify(pid), nil
	}
	byClock := ID{PID: pid, Start: bootID() + "/" + strconv.FormatInt(before, 10)}
	if clockAgrees.Load() {
		return byClock, nil
	}
	id := Identify(pid)
	clockAgrees.Store(id == byClock)
	return id, nil
}

func bootTicks() int64 {
	const tick = 1e9 / 100 // USER_HZ
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // then /proc will not agree
	return now.Nano() / tick
}
