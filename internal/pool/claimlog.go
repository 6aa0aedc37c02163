package pool

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// claimVersion is the version of a logEntry.
const claimVersion = 1

// logEntry is a message of the stream of claims: a claim, or a note.
type logEntry struct {
	Version int `json:"v"`
	Claim
	// Jobs are the jobs of shared messages that are claimed. The claim on a job that was
	// queued alone has none, since its subject names the job.
	Jobs []string `json:"jobs,omitempty"`
	// Done are jobs of shared messages that need the queue no longer.
	Done []string `json:"done,omitempty"`
}

// claimLog is the claims on one job that was queued alone, or on the shared jobs of one
// range of ids. A claim is appended by compare-and-set, so its writer has read all before it.
type claimLog struct {
	bus    *bus.Bus
	job    Job // any one of them
	filter string

	// busy is full during a read or a claim's write, and guards last.
	busy chan struct{}
	last uint64 // every message up to this sequence has been read

	mu     sync.Mutex       // no other lock is taken under it
	claims map[string]Claim // the first on each job, by Job.key
	done   map[string]bool
	wanted map[*wantedClaim]bool
}

// wantedClaim is a call of claimLog.claim that has not returned.
type wantedClaim struct {
	key   string
	claim Claim
	won   bool
}

func newClaimLog(b *bus.Bus, job Job, filter string) *claimLog {
	return &claimLog{
		bus: b, job: job, filter: filter, busy: make(chan struct{}, 1),
		claims: map[string]Claim{}, done: map[string]bool{}, wanted: map[*wantedClaim]bool{},
	}
}

// known returns the first claim on a job, as far as the log has been read, and whether
// the job needs the queue no longer.
func (l *claimLog) known(key string) (first Claim, done bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.claims[key], l.done[key] || l.claims[key].Withdrawn != ""
}

func (l *claimLog) isClaimed(key string) bool {
	first, _ := l.known(key)
	return first.By != ""
}

func (l *claimLog) isDone(key string) bool {
	_, done := l.known(key)
	return done
}

// exclusively calls do when no other read or write is under way.
func (l *claimLog) exclusively(ctx context.Context, do func() error) error {
	select {
	case l.busy <- struct{}{}:
		defer func() { <-l.busy }()
		return do()
	case <-ctx.Done():
		return l.bus.Unavailable("read or make a job's claim")
	}
}

// find returns the first claim on a job, or the zero Claim.
func (l *claimLog) find(ctx context.Context, key string) (Claim, error) {
	var err error
	if !l.isClaimed(key) {
		err = l.exclusively(ctx, func() error { return l.readUntil(ctx, func() bool { return l.isClaimed(key) }) })
	}
	first, _ := l.known(key)
	return first, err
}

// refresh reads the log to its end.
func (l *claimLog) refresh(ctx context.Context) error {
	return l.exclusively(ctx, func() error { return l.readToEnd(ctx) })
}

func (l *claimLog) readToEnd(ctx context.Context) error {
	return l.readUntil(ctx, func() bool { return false })
}

func (l *claimLog) readUntil(ctx context.Context, enough func() bool) error {
	if err := l.bus.OpenPools(ctx); err != nil {
		return err
	}
	for !enough() {
		m, err := l.bus.Next(ctx, subjects.ClaimStream, l.filter, l.last)
		if m == nil {
			return err
		}
		if m.Genuine() {
			var entry logEntry
			if err := marshal.UnpackVersioned(m.Subject, claimVersion, m.Data, &entry); err != nil {
				return err
			}
			entry.By = subjects.Last(m.Subject)
			entry.At = m.Time
			l.apply(entry)
		}
		l.last = m.Sequence
	}
	return nil
}

func (l *claimLog) apply(entry logEntry) {
	if l.job.Sharing != Shared {
		entry.Jobs = []string{l.job.key()}
	}
	entry.Found = true
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range entry.Jobs {
		if l.claims[key].By == "" {
			l.claims[key] = entry.Claim
		}
	}
	for _, key := range entry.Done {
		l.done[key] = true
	}
}

// claim is Claims.Try. The claims that are wanted during one write share the next.
func (l *claimLog) claim(ctx context.Context, key string, claim Claim, keep time.Duration) (Claim, error) {
	wanted := &wantedClaim{key: key, claim: claim}
	l.mu.Lock()
	l.wanted[wanted] = true
	l.mu.Unlock()
	err := l.exclusively(ctx, func() error {
		for !l.isClaimed(key) {
			if err := l.append(ctx, claim, keep); err != nil {
				return err
			}
		}
		return nil
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.wanted, wanted)
	first := l.claims[key]
	first.Found = !wanted.won
	return first, err
}

// append tries once to store a claim for all who want it. If another writer was first, it reads on.
func (l *claimLog) append(ctx context.Context, claim Claim, keep time.Duration) error {
	winners := map[string]*wantedClaim{}
	l.mu.Lock()
	for wanted := range l.wanted {
		if wanted.claim == claim && l.claims[wanted.key].By == "" {
			winners[wanted.key] = wanted
		}
	}
	l.mu.Unlock()
	entry := logEntry{Version: claimVersion, Claim: claim}
	entry.At = time.Now()
	if l.job.Sharing == Shared {
		entry.Jobs = slices.Sorted(maps.Keys(winners))
	}
	after := l.last
	seq, err := l.bus.Store(ctx, bus.Write{Subject: l.subject(claim.By), Body: marshal.Pack(entry), Keep: keep, After: &after, Among: l.filter})
	if errors.Is(err, bus.ErrConflict) {
		err = l.readToEnd(ctx)
		if err == nil && l.last == after { // a stale leader has answered, or the last message has expired
			l.last = 0
			time.Sleep(10 * time.Millisecond)
		}
		return err
	}
	if err != nil {
		return err
	}
	l.last = seq
	l.apply(entry)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, wanted := range winners {
		wanted.won = true
	}
	return nil
}

// noteDone tells the pool's runners that these jobs of a shared message need the queue no longer.
func (l *claimLog) noteDone(ctx context.Context, writer string, keys []string, keep time.Duration) error {
	entry := logEntry{Version: claimVersion, Done: keys}
	_, err := l.bus.Store(ctx, bus.Write{Subject: l.subject(writer), Body: marshal.Pack(entry), Keep: keep})
	if err == nil {
		l.apply(entry)
	}
	return err
}

func (l *claimLog) subject(writer string) string {
	return subjects.Claim(l.job.Pool, l.job.Caller, l.job.claimKey(), writer)
}
