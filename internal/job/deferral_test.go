package job

import (
	"math"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
)

func TestBackoffDoublesUpToThirtySeconds(t *testing.T) {
	for attempt, seconds := range map[int]int64{1: 1, 2: 2, 3: 4, 5: 16, 6: 30, math.MaxInt: 30} {
		if got := Backoff(attempt); got != time.Duration(seconds)*time.Second {
			t.Errorf("after attempt %d: got %s, want %d s", attempt, got, seconds)
		}
	}
}

func TestRecordKeepsOnlyItsLatestAttempts(t *testing.T) {
	rec := Record{Spec: Spec{MaxAttempts: 100}, Deferral: Deferral{Deferred: true}}
	for rec.Attempt = 1; ; rec.Attempt++ {
		rec.End(codec.Outcome{Cause: codec.Lost}, Now())
		if !rec.WaitForRetry() {
			break
		}
	}
	if !rec.Ended() || rec.Attempt != 100 || len(rec.Earlier) != maxEarlier || !rec.Discards(1) || rec.Discards(100) {
		t.Errorf("got %+v", rec)
	}
}
