package main

import (
	"sync/atomic"
	"time"
)

// disk counts the syncs of one process tree, and holds each for a time before
// it goes on to the real disk. Syncs that overlap are held side by side.
type disk struct {
	delay time.Duration
	syncs atomic.Int64
}

func delayedDisk(delay time.Duration) func() *disk {
	return func() *disk { return &disk{delay: delay} }
}
