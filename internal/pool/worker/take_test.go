package worker

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestServerRepliesAreNotJobs(t *testing.T) {
	for body, want := range map[string]bool{
		``:                             false,
		`{"stream":"POOLS","seq":1}`:   false,
		`{"error":{"code":400}}`:       false,
		`{"type":"io.nats.jetstream"}`: false,
		`{"command":"true","error":1}`: true,
		`{"type":"task"}`:              true,
		`not JSON`:                     true,
	} {
		if got := isFromCaller([]byte(body)); got != want {
			t.Errorf("%s: got %v", body, got)
		}
	}
}

func TestJobsInFlightTakeRoom(t *testing.T) {
	w := &Worker{cfg: Config{Settings: &settings.Settings{PoolJobs: 2, MaxJobs: 3}}}
	for _, c := range []struct {
		load     runner.Load
		inFlight int
		want     bool
	}{
		{runner.Load{Running: 1, Pooled: 1}, 0, true},
		{runner.Load{Running: 1, Pooled: 1}, 1, false},
		{runner.Load{Running: 2}, 0, true},
		{runner.Load{Running: 2}, 1, false},
		{runner.Load{Running: 2, Queued: 1}, 0, false},
	} {
		if got := w.room(c.load, c.inFlight) > 0; got != c.want {
			t.Errorf("%+v with %d in flight: got %v", c.load, c.inFlight, got)
		}
	}
}
