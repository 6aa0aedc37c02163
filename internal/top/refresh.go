package top

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/notify"
)

// need is a set of things to fetch again for a session. Any need includes its status.
type need int

const (
	needStatus need = 1 << iota
	needJobs
	needDeadLetters
	// needDeadLettersIfAny is for a change that may have removed a dead letter.
	needDeadLettersIfAny
	// needRecheck asks for one more fetch a little later: a subscriber hears of a
	// write before it is stored, and before what follows from it.
	needRecheck
)

// allSessions stands in a session's place, to refresh every one.
const allSessions = ""

// refreshQueue merges needs, so that a storm of events costs a few fetches.
type refreshQueue struct {
	mu    sync.Mutex
	needs map[string]need
	added notify.Notifier
	// poolsChanged wakes poolLoop.
	poolsChanged notify.Notifier
}

func newRefreshQueue() *refreshQueue {
	return &refreshQueue{needs: map[string]need{}, added: notify.New(), poolsChanged: notify.New()}
}

func (q *refreshQueue) add(session string, n need) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.needs[session] |= n
	q.added.Notify()
}

func (q *refreshQueue) takeAll() map[string]need {
	q.mu.Lock()
	defer q.mu.Unlock()
	needs := q.needs
	q.needs = map[string]need{}
	return needs
}

// refreshLoop serves the queue until ctx ends.
func (c *connection) refreshLoop(ctx context.Context) {
	for {
		select {
		case <-c.queue.added:
		case <-ctx.Done():
			return
		}
		needs := c.queue.takeAll()
		if needs[allSessions] != 0 {
			c.addAllSessions(ctx, needs)
		}
		began := time.Now()
		c.refresh(ctx, needs)
		took := time.Since(began)
		if anyNeeds(needs, needJobs) {
			c.queue.poolsChanged.Notify() // as when a sidecar has arrived, which may be a runner
			took = 0                      // listing jobs is rare, and says nothing of what the next round will cost
		}
		throttle(ctx, took)
	}
}

func (c *connection) refresh(ctx context.Context, needs map[string]need) {
	const (
		recheckAfter = time.Second
		maxParallel  = 16
	)
	var fetches errgroup.Group
	fetches.SetLimit(maxParallel)
	if c.deadLettersMayDiffer(needs) {
		fetches.Go(func() error {
			c.report(ctx, c.target.Session, c.fetchDeadLetters(ctx))
			return nil
		})
	}
	for name, n := range needs {
		if n&needRecheck != 0 {
			later := n&^(needRecheck|needJobs) | needStatus
			time.AfterFunc(recheckAfter, func() { c.queue.add(name, later) })
		}
		if name != allSessions {
			fetches.Go(func() error {
				c.report(ctx, name, c.fetchSession(ctx, name, n&needJobs != 0))
				return nil
			})
		}
	}
	_ = fetches.Wait() // each has reported its own error
}

// report shows beside a session why a fetch failed, unless the connection has ended.
func (c *connection) report(ctx context.Context, name string, err error) {
	if err != nil && ctx.Err() == nil {
		c.state.write(func() { c.state.session(name).problem = err.Error() })
	}
}

func anyNeeds(needs map[string]need, wanted need) bool {
	for _, n := range needs {
		if n&wanted != 0 {
			return true
		}
	}
	return false
}

func (c *connection) deadLettersMayDiffer(needs map[string]need) (differ bool) {
	if anyNeeds(needs, needDeadLetters) {
		return true
	}
	c.state.read(func() {
		differ = c.state.anyJob(func(j *job) bool { return j.dead != "" && needs[j.owner]&needDeadLettersIfAny != 0 })
	})
	return differ
}

// The bounds of the pause between two fetches.
const (
	minPause = 150 * time.Millisecond
	maxPause = 3 * time.Second
)

// throttle pauses after work that took some time, so that watching takes a small
// share of a sidecar's.
func throttle(ctx context.Context, took time.Duration) {
	sleep(ctx, min(max(minPause, 4*took), maxPause))
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
