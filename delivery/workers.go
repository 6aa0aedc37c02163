package delivery

import (
	"context"
	"sync"
)

// workerGroup owns the goroutines of an Outbox.
type workerGroup struct {
	busy   func(change int)
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // keeps a goroutine from starting while close waits
	running sync.WaitGroup
}

func newWorkerGroup(busy func(change int)) *workerGroup {
	ctx, cancel := context.WithCancel(context.Background())
	return &workerGroup{busy: busy, ctx: ctx, cancel: cancel}
}

// start runs work in a new goroutine, unless the group is closed.
func (g *workerGroup) start(work func(context.Context)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return
	}
	g.busy(+1)
	g.running.Go(func() {
		defer g.busy(-1)
		work(g.ctx)
	})
}

// close cancels the goroutines' context, and waits for them.
func (g *workerGroup) close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}
