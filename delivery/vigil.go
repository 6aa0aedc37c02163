package delivery

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// vigilLag gives the feed time to bring a result, and lets results share a ping.
	vigilLag = 50 * time.Millisecond
	// pingBytes is more than one result adds to a ping, with the longest names.
	pingBytes = 512
	// resendAfter is how long an owner that is there may lack a result, before it is taken for lost.
	resendAfter = 2 * time.Second
)

// vigil is the published results of one owner that has not been seen to have them.
type vigil struct {
	items []watched
	wake  notify.Notifier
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
		v = &vigil{wake: notify.New()}
		o.vigils[item.Owner] = v
		o.spawn(func() { o.keepVigil(item.Owner, v) })
	}
	v.items = append(v.items, watched{item, time.Now()})
	v.wake.Notify()
}

// Unconfirmed returns how many published results owner has not been seen to have.
func (o *Outbox) Unconfirmed(owner string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(codec.OrZero(o.vigils[owner]).items)
}

func (o *Outbox) keepVigil(owner string, v *vigil) {
	if arrivals, err := o.cfg.Bus.Conn.Subscribe(subjects.Arrival(o.address(owner)), func(*nats.Msg) { v.wake.Notify() }); err == nil {
		defer func() { _ = arrivals.Unsubscribe() }()
	}
	link := o.cfg.Bus.ConnContext()
	connected := time.Time{}
	for due := (<-chan time.Time)(nil); ; {
		select {
		case <-o.life.Done():
			return
		case <-v.wake:
		case <-due:
		case <-link.Done():
		}
		time.Sleep(vigilLag)
		o.mu.Lock()
		items := v.items[:min(len(v.items), o.cfg.Bus.MaxBody()/pingBytes)]
		o.mu.Unlock()

		seen, err := o.lookFor(owner, items)
		if err != nil {
			o.cfg.Log.Warn("cannot look for an owner", "owner", owner, "error", err)
			due = time.After(o.cfg.AbsentAfter)
			continue
		}
		if link.Err() != nil { // nor is an outage held against it
			link = o.cfg.Bus.ConnContext()
			connected = time.Now()
		}
		done := 0
		for due = time.After(0); done < len(items); done++ {
			waited := min(time.Since(items[done].since), time.Since(connected))
			if !o.judge(items[done].Item, seen, waited) {
				// An owner that is only cut off announces no arrival when it is back.
				due = time.After(max(vigilLag, min(waited/2, o.cfg.AbsentAfter-waited)))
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

// sighting is an owner's answer, or else its card.
type sighting struct {
	live *Presence
	card SessionInfo
}

func (o *Outbox) lookFor(owner string, items []watched) (seen sighting, err error) {
	var ping Ping
	for _, item := range items {
		if !o.cfg.Source.Consumed(item.JobID) {
			ping.Messages = append(ping.Messages, item.parcel)
			ping.Jobs = append(ping.Jobs, item.JobID)
		}
	}
	ping.Messages = slices.Compact(ping.Messages)
	if len(ping.Messages) == 0 {
		return seen, nil
	}
	// Of those that an earlier sidecar published, it is not known where they are.
	if at := slices.Index(ping.Messages, bus.Ref{}); at >= 0 && time.Since(items[0].since) < 4*vigilLag {
		ping.Messages[at].Sequence = 1 << 62
	}
	if seen.live, err = PingSession(o.life, o.cfg.Bus, o.address(owner), ping); err == nil && seen.live == nil {
		seen.card, err = ReadSessionInfo(o.life, o.cfg.Bus, o.address(owner))
	}
	return seen, err
}

// judge reports whether the runner is done with the result.
func (o *Outbox) judge(item Item, seen sighting, waited time.Duration) bool {
	var reason codec.Reason
	switch {
	case o.cfg.Source.Consumed(item.JobID):
	case seen.card.Closed || codec.OrZero(seen.live).Closed:
		reason = codec.OwnerClosed
	case seen.live != nil && !item.resent && slices.Contains(seen.live.Lacks, item.JobID):
		if waited < resendAfter {
			return false
		}
		// Only once, since an owner also lacks what it has refused.
		o.Post(Item{JobID: item.JobID, Owner: item.Owner, Epoch: item.Epoch, resent: true})
		return true
	case seen.live != nil:
		if seen.live.Missing && waited < 2*deposedPatience { // after that, it is one that the owner has erased
			return false
		}
	case waited < o.cfg.AbsentAfter:
		return false
	case seen.card.written.UnixMilli() <= item.PublishedAt: // else it came and went
		reason = codec.OwnerAbsent
	}
	if r, err := o.cfg.Source.Result(item.JobID); err == nil && reason != "" {
		r.Epoch = item.Epoch
		if _, err := writeLetter(o.life, o.cfg.Bus, o.address(item.Owner), o.cfg.Runner, codec.RandomToken(), r, reason, o.cfg.DeadRetention); err != nil {
			return false
		}
		o.cfg.Source.Kept(item.JobID, true)
	}
	o.cfg.Source.Handed(item.JobID)
	return true
}
