package broker

import (
	"context"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jobcar/jobcar/internal/service"
)

const (
	// slowSync is the time from which overlapping syncs gains more than it costs.
	slowSync = time.Millisecond
	// busyMessages in a second are more than a job or two.
	busyMessages = 20
	// calmAfter is how many seconds without them end a busy stretch.
	calmAfter = 10
)

// overlapSyncs makes the timers punctual while the broker is busy on a slow disk.
//
// A stream that syncs holds the only processor until the runtime's monitor
// thread takes it away. With loose timers that never comes in time, so results
// and acknowledgements queue for each other's syncs. With punctual ones, an idle
// broker would wake three times as often.
func overlapSyncs(ctx context.Context, p service.Process, srv *server.Server) {
	seconds := time.NewTicker(time.Second)
	defer seconds.Stop()
	tick := func() bool {
		select {
		case <-seconds.C:
			return true
		case <-ctx.Done():
			return false
		}
	}
	if !tick() || !syncsSlowly(p.Slot.Path("probe")) { // not while the first command waits
		return
	}
	for seen, left := int64(0), 0; tick(); {
		total := received(srv)
		was := left > 0
		left = max(0, left-1)
		if total-seen >= busyMessages {
			left = calmAfter
		}
		seen = total
		if was != (left > 0) {
			p.SetPunctual(left > 0)
		}
	}
}

func received(srv *server.Server) (messages int64) {
	if stats, err := srv.AccountStatz(&server.AccountStatzOptions{IncludeUnused: true}); err == nil {
		for _, account := range stats.Accounts {
			messages += account.Received.Msgs
		}
	}
	return messages
}

// syncsSlowly takes the best of a few tries, since the machine may be busy.
func syncsSlowly(path string) bool {
	file, err := os.Create(path)
	if err != nil {
		return false
	}
	defer func() {
		_ = file.Close()
		_ = os.Remove(path)
	}()
	for range 3 {
		began := time.Now()
		if _, err := file.WriteString("\n"); err != nil || file.Sync() != nil || time.Since(began) < slowSync {
			return false
		}
	}
	return true
}
