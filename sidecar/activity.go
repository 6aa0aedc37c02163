package sidecar

import (
	"sync"
	"time"
)

// activity counts work under way, and tells when there is none.
type activity struct {
	mu     sync.Mutex
	count  int
	since  time.Time
	wakers []chan struct{}
}

func (a *activity) add(change int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.count += change
	if a.count == 0 {
		a.since = time.Now()
		for _, waker := range a.wakers {
			close(waker)
		}
		a.wakers = nil
	}
}

// idle returns a channel that is closed once nothing is under way.
func (a *activity) idle() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	waker := make(chan struct{})
	if a.count == 0 {
		close(waker)
	} else {
		a.wakers = append(a.wakers, waker)
	}
	return waker
}

// idleFor returns how long nothing has been under way.
func (a *activity) idleFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.count > 0 {
		return 0
	}
	return time.Since(a.since)
}
