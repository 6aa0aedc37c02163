package pool

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

var keepQueue = flag.String("keep-queue", "", "also save the queue that this version writes, as testdata/queues/`VERSION`.json")

// savedQueue is what a fleet's server and an owner hold of four jobs that share a message.
// The runner x has started the first, and the owner has stopped the second.
type savedQueue struct {
	JobIDs   []string
	Position string
	Messages []savedMessage
}

type savedMessage struct {
	Writer, Subject string
	Header          nats.Header
	Body            []byte
}

// TestStoredQueuesOpen opens the queue of each release, and one written just now. Only a fleet has
// shared messages, so no saved home holds one. Add a queue for each release with -keep-queue.
func TestStoredQueuesOpen(t *testing.T) {
	now := filepath.Join(t.TempDir(), "now.json")
	if *keepQueue != "" {
		now = "testdata/queues/" + *keepQueue + ".json"
	}
	writeQueue(t, now)
	saved, err := filepath.Glob("testdata/queues/*.json")
	check(t, err)
	if len(saved) == 0 {
		t.Fatal("there are no saved queues")
	}
	for _, path := range append(saved, now) {
		t.Run(filepath.Base(path), func(t *testing.T) { checkQueue(t, path) })
	}
}

func writeQueue(t *testing.T, path string) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2 a3 a4")
	r.expect(r.take("x", 1, 1), "a1")
	r.stop("a2")

	saved := savedQueue{Position: r.positions[r.job("a1").ID]}
	for _, name := range []string{"a1", "a2", "a3", "a4"} {
		saved.JobIDs = append(saved.JobIDs, r.job(name).ID)
	}
	q := r.queues["x"]
	peek := bus.Peek{Stream: subjects.QueuedStream, Filter: q.name.filter(subjects.QueuedStream, "a"), Session: subjects.Counter("x"), Served: true}
	check(t, q.bus.Peek(t.Context(), peek, func(m *bus.Stored) bool {
		saved.Messages = append(saved.Messages, savedMessage{"a", m.Subject, m.Header, m.Data})
		return true
	}))
	claims := subjects.Claim(testPool, "a", subjects.Any, subjects.Any)
	for last := uint64(0); ; {
		m, err := r.buses["a"].Next(t.Context(), subjects.ClaimStream, claims, last)
		check(t, err)
		if m == nil {
			break
		}
		saved.Messages = append(saved.Messages, savedMessage{Writer: subjects.Last(m.Subject), Subject: m.Subject, Body: m.Data})
		last = m.Sequence
	}
	text, err := json.MarshalIndent(saved, "", "  ")
	check(t, err)
	check(t, os.WriteFile(path, append(text, '\n'), 0o644))
}

func checkQueue(t *testing.T, path string) {
	text, err := os.ReadFile(path)
	check(t, err)
	var saved savedQueue
	check(t, json.Unmarshal(text, &saved))
	r := newOrderRig(t, "shared")
	for _, m := range saved.Messages {
		_, err := r.buses[m.Writer].Store(t.Context(), bus.Write{Subject: m.Subject, Header: m.Header, Body: m.Body, Keep: time.Hour})
		check(t, err)
	}
	r.expectQueued(2)

	job := func(i int) Job {
		return Job{Pool: testPool, Caller: "a", ID: saved.JobIDs[i], Sharing: SharingAt(r.buses["a"], saved.Position)}
	}
	claims := NewClaims(r.buses["a"])
	started, err := claims.On(t.Context(), job(0))
	check(t, err)
	r.expect(started.Runner(), "x")
	stopped, err := claims.On(t.Context(), job(1))
	check(t, err)
	r.expect(string(stopped.Withdrawn), string(codec.Stopped))

	r.expect(r.take("y", 1, 1), "a3")
	_, err = claims.Try(t.Context(), job(3), Claim{By: "a", Withdrawn: codec.Stopped}, time.Hour)
	check(t, err)
	check(t, Remove(t.Context(), claims, job(3), saved.Position, time.Hour))
	if left := r.stored(); len(left) > 0 {
		t.Fatalf("messages of %v jobs are still queued", left)
	}
}
