package top

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/bell"
)

// need is what has to be read again of a session. Any need includes its state.
type need int

const (
	needState need = 1 << iota
	needJobs
	needLetters
	// needLettersIfAny is for a change that may have removed a dead letter.
	needLettersIfAny
	// needEcho asks for one more look a little later: a subscriber hears of a
	// write before it is stored, and before what follows from it.
	needEcho
)

// everyone stands in a session's place for a look at all of them.
const everyone = ""

// chores gathers needs, so that a storm of events costs a few looks.
type chores struct {
	mu    sync.Mutex
	needs map[string]need
	added bell.Bell
}

func newChores() chores { return chores{needs: map[string]need{}, added: bell.New()} }

func (c *chores) add(session string, n need) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.needs[session] |= n
	c.added.Ring()
}

func (c *chores) take() (needs map[string]need) {
	c.mu.Lock()
	defer c.mu.Unlock()
	needs, c.needs = c.needs, map[string]need{}
	return needs
}

func (l *link) work(ctx context.Context) {
	const echoAfter, atOnce = time.Second, 16
	for {
		select {
		case <-l.chores.added:
		case <-ctx.Done():
			return
		}
		needs := l.chores.take()
		if needs[everyone] != 0 {
			l.findSessions(ctx, needs)
		}
		var all need
		var looks errgroup.Group
		looks.SetLimit(atOnce)
		began := time.Now()
		if l.lettersMayDiffer(needs) {
			looks.Go(func() error { l.readLetters(ctx); return nil })
		}
		for name, n := range needs {
			if all |= n; n&needEcho != 0 {
				time.AfterFunc(echoAfter, func() { l.chores.add(name, n&^(needEcho|needJobs)|needState) })
			}
			if name != everyone {
				looks.Go(func() error { l.readSession(ctx, name, n&needJobs != 0); return nil })
			}
		}
		if _ = looks.Wait(); all&needJobs != 0 { // rare, and no measure of the next look
			began = time.Now()
		}
		rest(ctx, time.Since(began))
	}
}

func (l *link) lettersMayDiffer(needs map[string]need) (differ bool) {
	for _, n := range needs {
		differ = differ || n&needLetters != 0
	}
	l.board.read(func() {
		differ = differ || l.board.anyJob(func(j *job) bool { return j.dead != "" && needs[j.owner]&needLettersIfAny != 0 })
	})
	return differ
}

// rest follows a look, so that looking takes a small share of a sidecar's time.
func rest(ctx context.Context, after time.Duration) {
	select {
	case <-time.After(min(max(150*time.Millisecond, 4*after), 3*time.Second)):
	case <-ctx.Done():
	}
}
