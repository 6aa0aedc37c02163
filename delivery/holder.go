package delivery

import (
	"slices"
	"time"
)

// holder is a caller that is present. What it was offered goes to nobody else
// until it has acknowledged or is gone, which keeps racing callers from both
// printing a result, and a killed one from losing it.
type holder struct {
	lapse     *time.Timer // nil while it is held without limit
	following int64
}

// Hold makes a holder present until Lease or Release.
func (in *Inbox) Hold(name string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.hold(name)
}

func (in *Inbox) hold(name string) *holder {
	h := in.holders[name]
	if h == nil {
		h = &holder{}
		in.holders[name] = h
	} else if h.lapse != nil {
		h.lapse.Stop()
		h.lapse = nil
	}
	return h
}

// Lease makes a holder present for d from now.
func (in *Inbox) Lease(name string, d time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lease(name, d)
}

// expect gives the holder of an earlier sidecar's offer the time to come back.
func (in *Inbox) expect(name string) {
	if name != "" && !in.present(name) {
		in.lease(name, in.cfg.Grace(name))
	}
}

func (in *Inbox) lease(name string, d time.Duration) {
	if d <= 0 {
		in.release(name)
		return
	}
	h := in.hold(name)
	var lapse *time.Timer
	lapse = time.AfterFunc(d, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.holders[name] == h && h.lapse == lapse { // else renewed as this fired
			in.release(name)
		}
	})
	h.lapse = lapse
}

// Release ends a holder's presence.
func (in *Inbox) Release(name string) { in.Lease(name, 0) }

func (in *Inbox) release(name string) {
	if in.holders[name] == nil {
		return
	}
	h := in.hold(name)
	delete(in.holders, name)
	if h.following != 0 || slices.ContainsFunc(in.book.Offers, func(o *offer) bool { return o.Holder == name }) {
		in.wakeInboxes()
	}
}

func (in *Inbox) present(name string) bool { return in.holders[name] != nil }

// leads notes that the holder has followed since the given time, and reports
// whether no newer follower is present. One that is not following always leads.
func (in *Inbox) leads(name string, since int64) bool {
	if h := in.holders[name]; h != nil && since != 0 {
		h.following = since
		for _, other := range in.holders {
			if other.following > since {
				return false
			}
		}
	}
	return true
}
