package main

import (
	"sync/atomic"
	"time"
)

// disk counts the syncs of one process tree, and holds each for a time before
// it goes on to the real disk. Syncs that overlap are held side by side.
type disk struct {
	delay atomic.Int64 // in nanoseconds
	syncs atomic.Int64
}

func delayedDisk(delay time.Duration) func() *disk {
	return func() *disk {
		d := new(disk)
		d.hold(delay)
		return d
	}
}

// hold sets the time for which each sync is held from now on.
func (d *disk) hold(delay time.Duration) { d.delay.Store(int64(delay)) }
