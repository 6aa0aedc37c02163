package background

import (
	"sync"
	"time"
)

// Activity counts work in progress, and tells when there is none.
type Activity struct {
	mu        sync.Mutex
	count     int
	idleSince time.Time
	waiters   []chan struct{}
}

// NewActivity returns a counter that is idle from now on.
func NewActivity() *Activity { return &Activity{idleSince: time.Now()} }

// Add changes the count, as sync.WaitGroup.Add does.
func (a *Activity) Add(delta int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.count += delta
	if a.count != 0 {
		return
	}
	a.idleSince = time.Now()
	for _, waiter := range a.waiters {
		close(waiter)
	}
	a.waiters = nil
}

// Idle returns a channel that is closed once the count is zero.
func (a *Activity) Idle() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	waiter := make(chan struct{})
	if a.count == 0 {
		close(waiter)
	} else {
		a.waiters = append(a.waiters, waiter)
	}
	return waiter
}

// IdleFor returns how long the count has been zero.
func (a *Activity) IdleFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.count > 0 {
		return 0
	}
	return time.Since(a.idleSince)
}
