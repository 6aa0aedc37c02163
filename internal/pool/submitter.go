package pool

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// maxSharedBytes bounds the bodies in a shared message, since each runner that takes one of its jobs reads them all.
	maxSharedBytes = 64 << 10
	// draftTimeout is how long after its first job a shared message may still be stored.
	draftTimeout = 20 * time.Second
)

// Submitter queues a sidecar's jobs. A job goes at once, in a message of its own, unless another of
// its kind is being written. Those that have to wait for that share the next messages, and so the
// server's syncs. It is safe for concurrent use.
type Submitter struct {
	bus   *bus.Bus
	tasks *background.Group
	sync  func() error

	mu sync.Mutex // it is taken before the job table's lock
	// drafts has an entry for each kind of job that is being written, with the messages that are to follow.
	drafts map[draftKind][]*draft
}

// draftKind is what the jobs of a shared message have in common.
type draftKind struct {
	queue, owner, priority string
	keep                   time.Duration
}

// draft is a shared message that has yet to be written.
type draft struct {
	key      string
	ids      idRange
	deadline time.Time
	entries  []Entry
	bytes    int

	written  chan struct{} // closed once the next two are set
	position string
	err      error
}

// NewSubmitter returns a Submitter. sync must put on disk all that the record functions of Submit have written.
func NewSubmitter(b *bus.Bus, tasks *background.Group, sync func() error) *Submitter {
	return &Submitter{bus: b, tasks: tasks, sync: sync, drafts: map[draftKind][]*draft{}}
}

// Submit queues a job, and returns its final position. It first calls record with the position
// as far as that is known, and queues nothing unless that succeeds and is on disk.
func (s *Submitter) Submit(ctx context.Context, e Entry, record func(position string) error) (string, error) {
	// Only subjects.QueuedStream has shared messages, since a runner of 0.1.0 cannot read them, and does not use that stream.
	if !e.MayShare || e.Job.Attempt > 1 || !hasKeys(s.bus) || len(e.Body) > s.maxBytes()/2 {
		return s.submitAlone(ctx, e, record)
	}
	kind := draftKind{queue: e.Job.queue(), owner: e.Header.Get(subjects.ForHeader), priority: e.Priority, keep: e.Keep}
	d, err := s.join(kind, e, record)
	if err != nil {
		return "", err
	}
	if d == nil {
		defer s.tasks.Go(func() { s.writeDrafts(kind) })
		return s.submitAlone(ctx, e, record)
	}
	select {
	case <-d.written:
		return d.position, d.err
	case <-ctx.Done():
		return "", s.bus.Unavailable("queue the job")
	}
}

func (s *Submitter) maxBytes() int { return min(maxSharedBytes, s.bus.MaxBody()/2) }

func (s *Submitter) submitAlone(ctx context.Context, e Entry, record func(position string) error) (string, error) {
	position := newPosition(s.bus)
	if err := record(position); err != nil {
		return "", err
	}
	if err := s.sync(); err != nil {
		return "", err
	}
	return SubmitAt(ctx, s.bus, e, position)
}

// join records a job and adds it to a draft. If no job of its kind is being written, it returns
// nil instead. The caller must then write the job itself, and see to writeDrafts.
func (s *Submitter) join(kind draftKind, e Entry, record func(position string) error) (*draft, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	drafts, writing := s.drafts[kind]
	if !writing {
		s.drafts[kind] = nil
		return nil, nil
	}
	r, _ := rangeOf(e.Job.ID)
	at := slices.IndexFunc(drafts, func(d *draft) bool { return d.ids == r && d.bytes+len(e.Body) <= s.maxBytes() })
	if at < 0 {
		at = len(drafts)
		drafts = append(drafts, &draft{key: ids.RandomToken(), ids: r, deadline: time.Now().Add(draftTimeout), written: make(chan struct{})})
	}
	d := drafts[at]
	if err := record(sharedPosition(d.key, nil)); err != nil {
		return nil, err
	}
	d.entries = append(d.entries, e)
	d.bytes += len(e.Body)
	s.drafts[kind] = drafts
	return d, nil
}

// writeDrafts writes the drafts of a kind in turn, until there are none.
func (s *Submitter) writeDrafts(kind draftKind) {
	for d := s.nextDraft(kind); d != nil; d = s.nextDraft(kind) {
		ctx, cancel := context.WithDeadline(s.tasks.Context(), d.deadline)
		if d.err = s.sync(); d.err == nil {
			d.position, d.err = submitShared(ctx, s.bus, d.key, d.entries)
		}
		cancel()
		close(d.written)
	}
}

func (s *Submitter) nextDraft(kind draftKind) *draft {
	s.mu.Lock()
	defer s.mu.Unlock()
	drafts := s.drafts[kind]
	if len(drafts) == 0 {
		delete(s.drafts, kind)
		return nil
	}
	s.drafts[kind] = drafts[1:]
	return drafts[0]
}
