package delivery

import (
	"slices"
	"sync"
	"time"
)

// holders tracks which callers are present. A batch that was offered to a present
// holder goes to nobody else. So two racing callers do not both print a result, and
// a caller that is killed does not lose one.
//
// Its methods need the inbox lock.
type holders struct {
	mu      *sync.Mutex // the inbox lock, which a lease takes when it expires
	index   *index
	waiters *waiters
	grace   func(holder string) time.Duration
	byName  map[string]*holder
}

type holder struct {
	expiry *time.Timer // nil if it is present until released
	// following is when it began to follow the inbox, or 0 if it does not.
	following int64
}

func (hs *holders) isPresent(name string) bool { return hs.byName[name] != nil }

// isLeased reports whether a holder is present only until its lease runs out.
func (hs *holders) isLeased(name string) bool {
	return hs.isPresent(name) && hs.byName[name].expiry != nil
}

// hold makes a holder present with no time limit.
func (hs *holders) hold(name string) *holder {
	h := hs.byName[name]
	if h == nil {
		h = &holder{}
		hs.byName[name] = h
	}
	h.stopExpiry()
	return h
}

func (h *holder) stopExpiry() {
	if h.expiry != nil {
		h.expiry.Stop()
		h.expiry = nil
	}
}

// lease makes a holder present for d from now.
func (hs *holders) lease(name string, d time.Duration) {
	if d <= 0 {
		hs.release(name)
		return
	}
	h := hs.hold(name)
	var expiry *time.Timer
	expiry = time.AfterFunc(d, func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		// The lease may have been renewed while this waited for the lock.
		if hs.byName[name] == h && h.expiry == expiry {
			hs.release(name)
		}
	})
	h.expiry = expiry
}

// expect gives the holder of an earlier sidecar's offer time to reconnect.
func (hs *holders) expect(name string) {
	if name != "" && !hs.isPresent(name) {
		hs.lease(name, hs.grace(name))
	}
}

func (hs *holders) release(name string) {
	h := hs.byName[name]
	if h == nil {
		return
	}
	h.stopExpiry()
	delete(hs.byName, name)
	hadOffer := slices.ContainsFunc(hs.index.Offers, func(o *offer) bool { return o.Holder == name })
	if hadOffer || h.following != 0 {
		hs.waiters.wakeBatchCalls()
	}
}

// follow notes that a holder has followed the inbox since the given time, and
// reports whether it may take results. Of several followers only the newest may. A
// caller that does not follow passes 0, and always may.
func (hs *holders) follow(name string, since int64) bool {
	h := hs.byName[name]
	if h == nil || since == 0 {
		return true
	}
	h.following = since
	for _, other := range hs.byName {
		if other.following > since {
			return false
		}
	}
	return true
}
