package delivery

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// vigil is the published results of one owner that has not been seen since.
type vigil struct {
	items []watched
	wake  chan struct{}
}

type watched struct {
	Item
	// since is read from the monotonic clock, which stands still while the
	// machine sleeps: the runner's own absence is not held against the owner.
	since time.Time
}

// watch adds a result to its owner's vigil. The caller holds the lock.
func (o *Outbox) watch(item Item) {
	v := o.vigils[item.Owner]
	if v == nil {
		v = &vigil{wake: make(chan struct{}, 1)}
		o.vigils[item.Owner] = v
		o.spawn(func() { o.keepVigil(item.Owner, v) })
	}
	v.items = append(v.items, watched{item, time.Now()})
	signal(v.wake)
}

func (o *Outbox) keepVigil(owner string, v *vigil) {
	if arrivals, err := o.cfg.Bus.Conn.Subscribe(subjects.Arrival(owner), func(*nats.Msg) { signal(v.wake) }); err == nil {
		defer func() { _ = arrivals.Unsubscribe() }()
	}
	link, connected := o.cfg.Bus.Link(), time.Time{}
	var due <-chan time.Time
	for {
		select {
		case <-o.life.Done():
			return
		case <-v.wake:
		case <-due:
		case <-link.Done():
		}
		o.mu.Lock()
		items := v.items
		o.mu.Unlock()

		// The card is read before the ping. An owner that is not closed by now will
		// find these results itself as it closes.
		card, err := ReadCard(o.life, o.cfg.Bus, owner)
		present, pingErr := isPresent(o.life, o.cfg.Bus, subjects.Presence(owner))
		if err = errors.Join(err, pingErr); err != nil {
			o.cfg.Log.Warn("cannot look for an owner", "owner", owner, "error", err)
			due = time.After(o.cfg.AbsentAfter)
			continue
		}
		if link.Err() != nil { // nor is an outage held against it
			link, connected = o.cfg.Bus.Link(), time.Now()
		}
		done := 0
		for ; done < len(items); done++ {
			left := o.cfg.AbsentAfter - min(time.Since(items[done].since), time.Since(connected))
			if !o.judge(items[done].Item, card, present, left <= 0) {
				due = time.After(max(left, time.Second/10))
				break
			}
		}

		o.mu.Lock()
		v.items = v.items[done:]
		over := len(v.items) == 0
		if over {
			delete(o.vigils, owner)
		}
		o.mu.Unlock()
		if over {
			return
		}
	}
}

// judge reports whether the runner is done with the result.
func (o *Outbox) judge(item Item, card Card, present, overdue bool) bool {
	var reason codec.Reason
	switch {
	case o.cfg.Source.Consumed(item.JobID):
	case card.Closed:
		reason = codec.OwnerClosed
	case present, card.written.UnixMilli() > item.PublishedAt: // or it came and went
	case overdue:
		reason = codec.OwnerAbsent
	default:
		return false
	}
	if r, err := o.cfg.Source.Result(item.JobID); err == nil && reason != "" {
		r.Epoch = item.Epoch
		if _, err := writeLetter(o.life, o.cfg.Bus, item.Owner, r, reason, o.cfg.DeadRetention); err != nil && !errors.Is(err, bus.ErrConflict) {
			return false
		}
		o.cfg.Source.Kept(item.JobID, true)
	}
	o.cfg.Source.Handed(item.JobID)
	return true
}
