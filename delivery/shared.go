package delivery

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
)

// shared is what all the parts of one Inbox have in common.
type shared struct {
	cfg  Config
	self sidecarID
	// ctx ends, with a cause, when the inbox stops serving.
	ctx    context.Context
	cancel context.CancelCauseFunc
	due    dueWork

	// mu is the inbox lock. The package's documentation has the lock order.
	mu      sync.Mutex
	index   *index
	holders *holders
	waiters *waiters
}

// dueWork is how the parts of an Inbox ask for background work. See Inbox.maintain.
type dueWork struct {
	reconcile notify.Notifier // move or remove dead letters
	sync      notify.Notifier // scan the streams, then reconcile
	recheck   notify.Notifier // after a pause, repeat the reads that found nothing
	compact   notify.Notifier // remove consumed results
	freeRoom  notify.Notifier // after a pause, compact
}

func newShared(cfg Config) *shared {
	host, _ := os.Hostname() // only shown to users
	s := &shared{
		cfg:     cfg,
		self:    sidecarID{Instance: ids.RandomToken(), Host: host, PID: os.Getpid()},
		due:     dueWork{reconcile: notify.New(), sync: notify.New(), recheck: notify.New(), compact: notify.New(), freeRoom: notify.New()},
		index:   newIndex(newState()),
		waiters: newWaiters(),
	}
	s.holders = &holders{mu: &s.mu, index: s.index, waiters: s.waiters, grace: cfg.Grace, byName: map[string]*holder{}}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

const (
	// callTimeout is how long a call waits for a server that is not answering.
	callTimeout = 10 * time.Second
	// moveTimeout is the same for a call that may have many results to move.
	moveTimeout = time.Minute
)

// nowMS returns the time in Unix milliseconds, the unit of all stored times.
func nowMS() int64 { return time.Now().UnixMilli() }
