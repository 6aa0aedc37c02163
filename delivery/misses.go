package delivery

import (
	"cmp"
	"maps"
	"sync"
	"time"
)

const (
	// staleLeaderWindow is longer than a stream's leader goes on answering reads
	// after it is cut off from its cluster.
	staleLeaderWindow = time.Minute
	// recheckInterval is the pause before an unconfirmed miss is read again.
	recheckInterval = time.Second
)

// missTracker decides when "not found" can be trusted.
//
// A stream's leader that has been cut off does not know it at once, and answers
// reads from outdated data. So on a cluster a miss is confirmed only when it has
// lasted for staleLeaderWindow. A single server is believed at once.
type missTracker struct {
	clustered bool

	mu       sync.Mutex
	byKey    map[string]miss
	prunedAt time.Time
}

// miss has the times of the first and the latest read that found nothing.
type miss struct{ first, last time.Time }

// confirm notes that a read has not found the thing named key, and reports whether
// it can now be taken as absent.
func (t *missTracker) confirm(key string) bool {
	if !t.clustered {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.prunedAt) > recheckInterval {
		maps.DeleteFunc(t.byKey, func(_ string, m miss) bool { return now.Sub(m.last) > 10*staleLeaderWindow })
		t.prunedAt = now
	}
	first := cmp.Or(t.byKey[key].first, now)
	t.byKey[key] = miss{first: first, last: now}
	return now.Sub(first) > staleLeaderWindow
}
