package pool

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testPool = "build"
	owner    = "alice"
)

var jobIDs = ids.NewSeries(ids.JobPrefix)

func newJob() Job { return Job{Pool: testPool, Caller: owner, ID: jobIDs.Next()} }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newEntry(job Job, params protocol.PoolParams) Entry {
	params.JobID = job.ID
	return Entry{Job: job, Header: nats.Header{}, Body: marshal.Pack(params), Priority: params.Priority, Keep: time.Hour, MayShare: true}
}

func submit(t *testing.T, b *bus.Bus, job Job) (position string) {
	t.Helper()
	position, err := SubmitAt(t.Context(), b, newEntry(job, protocol.PoolParams{}), newPosition(b))
	check(t, err)
	return position
}

func join(t *testing.T, b *bus.Bus) *Queue {
	t.Helper()
	q, err := Join(t.Context(), b, Name{Pool: testPool}, "bob")
	check(t, err)
	t.Cleanup(q.Close)
	return q
}

// take joins the pool, and expects want to be the next job, on the given stream.
func take(t *testing.T, b *bus.Bus, stream subjects.Stream, want Job) Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	q := join(t, b)
	defer q.Close()
	taken, err := q.Take(ctx, 1)
	check(t, err)
	m := taken[0]
	var params protocol.PoolParams
	check(t, marshal.Unpack(m.Data, &params))
	if got := (Job{Pool: m.Job.Pool, Caller: m.Job.Caller, ID: params.JobID}); got != want || m.envelope.stream != stream {
		t.Fatalf("took %v from %s, want %v", got, m.envelope.stream, want)
	}
	return m
}

func TestRunnersShareTheQueue(t *testing.T) {
	srv := bustest.StartServer(t)
	b := bustest.Open(t, srv)
	first, second := newJob(), newJob()
	submit(t, b, first)
	submit(t, b, first) // a retry, which must not queue it twice
	submit(t, b, second)
	take(t, b, subjects.PoolStream, first)
	take(t, bustest.Open(t, srv), subjects.PoolStream, second)
}

func TestRedeliveredJobKeepsItsID(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	job := newJob()
	submit(t, b, job)
	first := take(t, b, subjects.PoolStream, job)
	first.PutBack(t.Context(), 0)
	if again := take(t, b, subjects.PoolStream, job); again.Job != first.Job {
		t.Fatalf("it was %v, and is now %v", first.Job, again.Job)
	}
}

func TestTakeEndsWithItsContext(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	q := join(t, b)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := q.Take(ctx, 1); err == nil {
		t.Fatal("an empty queue gave a job")
	}
}

func TestClaimRaceHasOneWinner(t *testing.T) {
	srv := bustest.StartServer(t)
	claims := []Claim{{By: "bob"}, {By: "carol"}, {By: "dave"}, {By: owner, Withdrawn: codec.Stopped}}
	var buses []*bus.Bus
	for range claims {
		buses = append(buses, bustest.Open(t, srv))
	}
	for range 20 {
		job := newJob()
		told := make([]Claim, len(claims))
		var racing errgroup.Group
		for i, claim := range claims {
			racing.Go(func() (err error) {
				told[i], err = NewClaims(buses[i]).Try(t.Context(), job, claim, time.Hour)
				return err
			})
		}
		check(t, racing.Wait())
		stored, err := NewClaims(buses[0]).On(t.Context(), job)
		check(t, err)
		for i := range told {
			if told[i].By != stored.By || told[i].Withdrawn != stored.Withdrawn {
				t.Fatalf("%s was told %+v, but the claim is %+v", claims[i].By, told[i], stored)
			}
		}
	}
}

func TestWithdrawnJobHasNoRunner(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	job := newJob()
	_, err := NewClaims(b).Try(t.Context(), job, Claim{By: owner, Withdrawn: codec.Stopped}, time.Hour)
	check(t, err)
	claim, err := NewClaims(b).Try(t.Context(), job, Claim{By: "bob"}, time.Hour)
	check(t, err)
	if claim.Runner() != "" || claim.Withdrawn != codec.Stopped {
		t.Fatalf("the runner was told %+v", claim)
	}
}

func TestServersReplyIsNoClaim(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	job := newJob()
	_, err := b.Store(t.Context(), bus.Write{Subject: subjects.Claim(job.Pool, job.Caller, job.ID, "carol"), Body: []byte(`{"v":1}`)})
	check(t, err)
	claim, err := NewClaims(b).Try(t.Context(), job, Claim{By: "bob"}, time.Hour)
	check(t, err)
	if claim.Runner() != "bob" {
		t.Fatalf("the claim is %+v", claim)
	}
}

func TestJobIsNamedOnce(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	job := newJob()
	first, err := NewClaims(b).GiveID(t.Context(), job, Claim{By: "bob"}, time.Hour, jobIDs.Next)
	check(t, err)
	second, err := NewClaims(b).GiveID(t.Context(), job, Claim{By: "carol"}, time.Hour, func() string {
		t.Error("a second id was drawn")
		return ""
	})
	check(t, err)
	if !ids.IsJob(first.Named) || second.Named != first.Named {
		t.Fatalf("it was named %q, and then %q", first.Named, second.Named)
	}
}

func TestRemoveTakesOnlyThatJob(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	byPosition, kept, bySearch, last := newJob(), newJob(), newJob(), newJob()
	position := submit(t, b, byPosition)
	submit(t, b, kept)
	submit(t, b, bySearch)
	submit(t, b, last)
	for range 2 { // the second time, another job is the next at that position
		check(t, Remove(t.Context(), NewClaims(b), byPosition, position, time.Hour))
		check(t, Remove(t.Context(), NewClaims(b), bySearch, "", time.Hour))
	}
	take(t, b, subjects.PoolStream, kept)
	take(t, b, subjects.PoolStream, last)
}

func TestOnAFleet(t *testing.T) {
	grants := map[string]subjects.Permissions{
		owner: subjects.PermissionsOf(owner, []string{testPool}, nil),
		"bob": subjects.PermissionsOf("bob", nil, []string{testPool}),
	}
	srv := bustest.StartServer(t, bustest.WithSessions(grants))
	caller := bustest.OpenAs(t, srv, owner)
	removed, kept := newJob(), newJob()
	position := submit(t, caller, removed)
	submit(t, caller, kept)
	check(t, Remove(t.Context(), NewClaims(caller), removed, position, time.Hour))
	take(t, bustest.OpenAs(t, srv, "bob"), subjects.QueuedStream, kept)

	if err := Remove(t.Context(), NewClaims(caller), kept, "1", time.Hour); !errors.Is(err, ErrNotRemovable) {
		t.Errorf("deleting by sequence: %v", err)
	}
	if _, err := Join(t.Context(), caller, Name{Pool: testPool}, owner); !codec.PermissionDenied.Is(err) {
		t.Errorf("joining without the right: %v", err)
	}
}
