package pool

import (
	"testing"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/subjects"
)

func TestCountLeavesOutAcknowledgedJobsThatAreStillStored(t *testing.T) {
	ctx := t.Context()
	b := bustest.Open(t, bustest.StartServer(t))
	jobs := []Job{newJob(), newJob(), newJob(), newJob()}
	for _, job := range jobs {
		submit(t, b, job)
	}
	first := take(t, b, subjects.PoolStream, jobs[0])
	take(t, b, subjects.PoolStream, jobs[1]) // its runner has yet to answer
	third := take(t, b, subjects.PoolStream, jobs[2])

	// While such a read is open, the server keeps the messages that are acknowledged.
	peek := bus.Peek{Stream: subjects.PoolStream, Filter: subjects.Pool(testPool, subjects.Any), Session: "carol"}
	check(t, b.Peek(ctx, peek, func(*bus.Stored) bool {
		check(t, first.envelope.unanswered.DoubleAck(ctx))
		check(t, third.envelope.unanswered.DoubleAck(ctx))
		stream, err := b.JetStream().Stream(ctx, string(subjects.PoolStream))
		check(t, err)
		if stored := stream.CachedInfo().State.Msgs; stored != 4 {
			t.Fatalf("the stream has %d messages, so none was left over", stored)
		}
		count, err := countQueued(ctx, b, "dave", testPool)
		check(t, err)
		if count.Queued != 2 || count.OldestMS > time.Since(first.QueuedAt).Milliseconds()+1 {
			t.Errorf("got %+v, want the second and the fourth job", count)
		}
		return false
	}))
}
