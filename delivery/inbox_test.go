package delivery

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testOwner = "alice"

// fixture is a server, and stands in for the sidecars that use it.
type fixture struct {
	t      *testing.T
	bus    *bus.Bus
	jobIDs *ids.Series
	handed chan string // the jobs that an outbox is done with

	mu      sync.Mutex
	results map[string]codec.Result
	arrived func() // called by the Arrived hook
}

func newFixture(t *testing.T) *fixture {
	return &fixture{
		t: t, bus: bustest.Open(t, bustest.StartServer(t)), jobIDs: ids.NewSeries(ids.JobPrefix),
		handed: make(chan string, 100), results: map[string]codec.Result{},
	}
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) Result(jobID string) (codec.Result, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.results[jobID], nil
}

func (f *fixture) Handed(jobID string)         { f.handed <- jobID }
func (f *fixture) Published(string)            {}
func (f *fixture) Consumed(string) bool        { return false }
func (f *fixture) Kept(string, bool)           {}
func (f *fixture) Owed(string) ([]Item, error) { return nil, nil }
func (f *fixture) WasConsumed(string) bool     { return false }
func (f *fixture) Records(string) uint64       { return 0 }
func (f *fixture) NoteRecords(string, uint64)  {}
func (f *fixture) Damaged(report string)       { f.t.Errorf("damage was reported: %s", report) }

type fixtureHooks struct{ *fixture }

func (fixtureHooks) Delivering()               {}
func (fixtureHooks) Consumed(string, []string) {}

func (h fixtureHooks) Arrived(codec.Result) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.arrived != nil {
		h.arrived()
	}
	return true
}

func (f *fixture) config() Config {
	return Config{
		Bus: f.bus, Session: testOwner, DeadRetention: time.Hour, Grace: func(string) time.Duration { return 0 },
		Hooks: fixtureHooks{f}, HomeState: f, Log: slog.New(slog.DiscardHandler),
	}
}

func (f *fixture) open() *Inbox {
	f.t.Helper()
	in, err := Open(f.t.Context(), f.config())
	f.check(err)
	f.t.Cleanup(in.Abandon)
	return in
}

// publish has runner publish a job's result, and waits until it is done with it.
// Local is the owner's inbox if the runner serves that too.
func (f *fixture) publish(runner string, local *Inbox, jobID string, epoch uint64) {
	f.t.Helper()
	f.mu.Lock()
	_, repeat := f.results[jobID]
	f.results[jobID] = codec.Result{JobID: jobID, Runner: runner, Epoch: epoch, Status: codec.Completed, Cause: codec.Exited}
	f.mu.Unlock()
	outbox := NewOutbox(OutboxConfig{
		Bus: f.bus, Runner: runner, Source: f, Local: func(string) *Inbox { return local },
		DeadRetention: time.Hour, Busy: func(int) {}, Log: slog.New(slog.DiscardHandler),
	})
	defer outbox.Close()
	outbox.Post(Item{JobID: jobID, Owner: testOwner, Epoch: epoch, New: !repeat})
	select {
	case <-f.handed:
	case <-time.After(time.Minute):
		f.t.Fatal("the outbox did not finish")
	}
}

// expect takes the next batch, which must hold exactly the given jobs.
func (f *fixture) expect(in *Inbox, holder string, jobIDs ...string) *codec.Batch {
	f.t.Helper()
	var p codec.InboxParams
	p.Holder = holder
	batch, err := in.Next(f.t.Context(), p)
	f.check(err)
	var got []string
	for _, r := range batch.Results {
		got = append(got, r.JobID)
	}
	if !slices.Equal(got, jobIDs) {
		f.t.Fatalf("the batch has %v, want %v", got, jobIDs)
	}
	return batch
}

func (f *fixture) expectDeadLetter(jobID string, want codec.Reason) {
	f.t.Helper()
	dead, err := FindDeadLetter(f.t.Context(), f.bus, testOwner, jobID)
	f.check(err)
	if got := codec.OrZero(dead).Reason; got != want {
		f.t.Fatalf("the dead letter's reason is %q, want %q", got, want)
	}
}

func TestResultIsConsumedOnceAcrossCrashes(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	job := f.jobIDs.Next()
	f.publish("runner", nil, job, 1)
	first := f.expect(in, "", job)

	in.Abandon()
	in = f.open()
	again := f.expect(in, "", job)
	if again.DeliveryID != first.DeliveryID || !again.Redelivered || first.Redelivered {
		t.Fatalf("the batch was %+v, and after a crash %+v", first, again)
	}
	_, err := in.Ack(t.Context(), again.DeliveryID)
	f.check(err)

	in.Abandon()
	in = f.open()
	f.publish("runner", nil, job, 1)
	f.expect(in, "")
}

func TestInlineOfferSurvivesACrash(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	job := f.jobIDs.Next()
	wait := in.Reserve(job, "caller", "wait")
	f.publish(testOwner, in, job, 1)
	first, err := wait.Take(t.Context(), 1, time.Now())
	f.check(err)
	in.Abandon()

	s, err := (&ledger{bus: f.bus, owner: testOwner}).load(t.Context())
	f.check(err)
	if len(s.Offers) > 0 {
		t.Error("the offer took a write to the ledger")
	}
	if again := f.expect(f.open(), "", job); again.DeliveryID != first.DeliveryID || !again.Redelivered {
		t.Fatalf("the batch was %+v, and after a crash %+v", first, again)
	}
}

func TestHeldBatchGoesToNobodyElse(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	job := f.jobIDs.Next()
	f.publish(testOwner, in, job, 1)
	in.Hold("first")
	f.expect(in, "first", job)
	f.expect(in, "second")
	in.Release("first")
	f.expect(in, "second", job)
}

func TestArrivedRunsUnderTheInboxLock(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	var calls atomic.Int32
	f.mu.Lock()
	f.arrived = func() {
		calls.Add(1)
		if in.mu.TryLock() {
			in.mu.Unlock()
			t.Error("a caller could see the job end before its result is in the inbox")
		}
	}
	f.mu.Unlock()
	f.publish("runner", nil, f.jobIDs.Next(), 1)
	if calls.Load() != 1 {
		t.Errorf("Arrived was called %d times", calls.Load())
	}
}

func TestResultFollowsItsConversation(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	advance := func(conversation string) uint64 {
		number, err := in.Advance(t.Context(), codec.SessionNewParams{Conversation: conversation})
		f.check(err)
		return number
	}
	job := f.jobIDs.Next()
	f.publish(testOwner, in, job, advance("a"))

	advance("b")
	f.expect(in, "")
	f.expectDeadLetter(job, codec.StaleEpoch)

	advance("a")
	f.expect(in, "", job)
	f.expectDeadLetter(job, "")
}

func TestOnlyTheAssignedRunnerMaySendAResult(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	job := f.jobIDs.Next()
	f.check(in.Assign(t.Context(), job, Assignee{Runner: "bob"}))

	forged := newResultMessage(testOwner, 1, "carol")
	forged.add(codec.Result{JobID: job, Runner: "carol"}, f.bus.MaxBody())
	_, err := forged.publish(t.Context(), f.bus, time.Hour)
	f.check(err)
	f.check(in.Sync(t.Context()))
	f.expect(in, "")

	f.publish("bob", nil, job, 1)
	f.expect(in, "", job)
}

func TestAbsentOwnerGetsItsResultOnReturn(t *testing.T) {
	f := newFixture(t)
	job := f.jobIDs.Next()
	f.publish("runner", nil, job, 1)
	f.expectDeadLetter(job, codec.OwnerAbsent)
	f.expect(f.open(), "", job)
	f.expectDeadLetter(job, "")
}

func TestSessionHasOneSidecar(t *testing.T) {
	f := newFixture(t)
	first := f.open()
	if _, err := Open(t.Context(), f.config()); !codec.Unavailable.Is(err) {
		t.Fatalf("a second sidecar got %v", err)
	}

	// One that stops answering, as if suspended, is replaced and can record nothing more.
	for _, sub := range first.subs {
		f.check(sub.Unsubscribe())
	}
	f.open()
	if _, err := first.Advance(t.Context(), codec.SessionNewParams{}); !errors.Is(err, errReplaced) {
		t.Fatalf("the replaced sidecar got %v", err)
	}
}
