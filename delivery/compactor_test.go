package delivery

import (
	"context"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/subjects"
)

func TestNewSidecarRemovesTheResultsThatCrashesLeft(t *testing.T) {
	f := newFixture(t)
	in := f.open()
	var consumed []string
	for range compactEvery {
		id := f.jobIDs.Next()
		result := codec.Result{JobID: id, Runner: testOwner, Status: codec.Completed, Cause: codec.Exited}
		f.check(in.reconciler.republish(t.Context(), 1, []codec.Result{result}))
		consumed = append(consumed, id)
	}
	f.check(in.writer.record(t.Context(), event{Kind: eventAcked, Jobs: consumed}))
	pending := f.jobIDs.Next()
	f.publish(testOwner, in, pending, 1)
	in.Abandon()

	in = f.open()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second) // sooner than compactor.timer
	defer cancel()
	f.check(proc.Until(ctx, func() bool {
		stored := 0
		f.check(f.bus.Scan(t.Context(), subjects.ResultStream, subjects.Results(testOwner), 0, func(*bus.Stored) error {
			stored++
			return nil
		}))
		return stored == 1
	}))
	f.expect(in, "", pending)
}
