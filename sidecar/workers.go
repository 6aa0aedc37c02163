package sidecar

import (
	"sync"
	"sync/atomic"
)

// workers is a WaitGroup that takes no more work once it is being waited for.
// A few goroutines stay for the next request, with their stacks already grown.
type workers struct {
	mu     sync.Mutex
	closed bool
	next   chan func()
	spare  atomic.Int32
	group  sync.WaitGroup
}

const maxSpare = 16

func newWorkers() *workers { return &workers{next: make(chan func())} }

func (w *workers) run(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return
	}
	select {
	case w.next <- work:
	default:
		w.group.Go(func() {
			for work != nil {
				work()
				work = nil
				if w.spare.Add(1) <= maxSpare {
					work = <-w.next
				}
				w.spare.Add(-1)
			}
		})
	}
}

func (w *workers) wait() {
	w.mu.Lock()
	w.closed = true
	close(w.next)
	w.mu.Unlock()
	w.group.Wait()
}
