package sidecar

import (
	"context"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// session is one that this sidecar serves: its own, or that of one of its jobs.
type session struct {
	name  string
	inbox *delivery.Inbox
	// finishing counts callers that are about to take a result, or to acknowledge one.
	finishing activity

	mu     sync.Mutex
	claims map[string]*claimCall // calls under way, by holder

	yielding   sync.Mutex
	yield      runner.Yield
	deliveries atomic.Uint64
}

func (s *Sidecar) openSession(ctx context.Context, name string) (opened *session, err error) {
	opened = &session{name: name, claims: map[string]*claimCall{}, yield: s.runner.LastYield(name)}
	opened.inbox, err = delivery.Open(ctx, delivery.Config{
		Bus: s.bus, Session: s.address(name), DeadRetention: s.cfg.Settings.DeadRetention,
		Grace: holderGrace, Hooks: hooks{s, opened}, HomeState: witness{s, name}, Log: s.log,
	})
	return opened, err
}

// holderGrace is how long a holder of the last sidecar has to find this one.
// A local holder's name starts with its pid.
func holderGrace(holder string) time.Duration {
	text, _, _ := strings.Cut(holder, ".")
	if pid, err := strconv.Atoi(text); err == nil && !proc.Identify(pid).Alive() {
		return 0
	}
	return 2 * protocol.HolderLease
}

func (s *Sidecar) leaveSession(ctx context.Context, leaving *session) {
	if !s.bus.Conn.IsConnected() || leaving.inbox.Context().Err() != nil {
		leaving.inbox.Abandon()
	} else if err := leaving.inbox.Leave(ctx, len(s.runner.Active(leaving.name))); err != nil {
		s.log.Warn("left a session without saying so", "name", leaving.name, "error", err)
	}
	if leaving.inbox.Closed() {
		_ = os.Remove(witness{s, leaving.name}.countFile()) // or else it goes with the other stray files
	}
}

// served returns the named session if it is open here.
func (s *Sidecar) served(name string) *session {
	if name == s.cfg.Session {
		return s.root
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosted[name]
}

func (s *Sidecar) hostedSessions() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.hosted))
}

func (s *Sidecar) localInbox(owner string) *delivery.Inbox {
	if open := s.served(owner); open != nil {
		return open.inbox
	}
	return nil
}

// post hands an ended job to the outbox.
func (s *Sidecar) post(rec store.Record, justEnded bool) {
	s.outbox.Post(delivery.Item{JobID: rec.ID, Owner: rec.Owner, Epoch: rec.Epoch, PublishedAt: rec.PublishedAt, New: justEnded})
}

// expect begins to look out for a job that is to end elsewhere.
func (s *Sidecar) expect(rec store.Record) {
	s.toLookOut.Notify()
	if rec.Runner == "" {
		s.calls.run(func() { s.timeQueue(rec.ID) })
	}
}

// hooks tell the runner what becomes of one session's results.
type hooks struct {
	*Sidecar
	session *session
}

func (h hooks) Arrived(r codec.Result) bool  { return h.runner.NoteResult(h.session.name, r) }
func (h hooks) Kept(jobID string, dead bool) { h.runner.Kept(jobID, dead) }

func (h hooks) Consumed(runner string, jobIDs []string) {
	for _, id := range jobIDs {
		if !h.runner.Consumed(id) { // a new sidecar hears again of those still in the stream
			h.runner.MarkConsumed(id, h.session.name)
			h.events.tally.consumed.Add(1)
		}
	}
	if runner != h.cfg.Session && subjects.CheckName(runner) == nil {
		for some := range slices.Chunk(jobIDs, codec.MaxBatchResults) { // which fit the smallest message
			_ = h.bus.Conn.Publish(subjects.Consumed(runner, h.address(h.session.name)), marshal.Pack(some)) // if lost, they are kept longer
		}
	}
}

func askForRoom(h home.Home) func(context.Context, home.Session) {
	return func(ctx context.Context, dir home.Session) {
		ctx, cancel := context.WithTimeout(ctx, leavePatience)
		defer cancel()
		if conn, err := (local.Target{Home: h, Session: dir.Name(), Runner: dir.Name(), Passive: true}).Connect(ctx); err == nil {
			_, _ = conn.Call(ctx, protocol.OpMakeRoom.Name, nil, nil) // measuring shows whether it did
			conn.Close()
		}
	}
}
