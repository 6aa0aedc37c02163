package delivery

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// pingDelay gives the owner's feed time to bring a result, and lets several
	// results share one ping.
	pingDelay = 50 * time.Millisecond
	// pingBytesPerItem is more than one result adds to a ping, with the longest names.
	pingBytesPerItem = 512
	// resendAfter is how long a live owner may lack a result before it is published again.
	resendAfter = 2 * time.Second
	// unreachedSeq is a sequence that no stream reaches. In a ping, it makes the owner scan.
	unreachedSeq = 1 << 62
)

// confirmer watches published results until their owner has them. It pings the
// owner, which also makes the owner scan for anything that its feed has missed. If
// the owner is closed, or stays away for AbsentAfter, it writes dead letters.
type confirmer struct {
	cfg     OutboxConfig
	workers *workerGroup
	resend  func(Item)

	mu      sync.Mutex
	byOwner map[string]*unconfirmedList // an entry exists while its goroutine runs
}

// unconfirmedList is the published results that one owner is not yet known to have.
type unconfirmedList struct {
	items []unconfirmed // oldest first
	wake  notify.Notifier
}

type unconfirmed struct {
	Item
	// since is read from the monotonic clock, which stops while the machine sleeps.
	// So the time that the runner was asleep does not count as the owner's absence.
	since time.Time
}

// ownerStatus is an owner's answer to a ping or, if it gave none, its SessionInfo.
type ownerStatus struct {
	live *Presence
	info SessionInfo
}

func (c *confirmer) add(item Item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := c.byOwner[item.Owner]
	if list == nil {
		list = &unconfirmedList{wake: notify.New()}
		c.byOwner[item.Owner] = list
		c.workers.start(func(ctx context.Context) { c.watch(ctx, item.Owner, list) })
	}
	list.items = append(list.items, unconfirmed{Item: item, since: time.Now()})
	list.wake.Notify()
}

func (c *confirmer) count(owner string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(codec.OrZero(c.byOwner[owner]).items)
}

// watch pings an owner until its list is empty.
func (c *confirmer) watch(ctx context.Context, owner string, list *unconfirmedList) {
	// Without this subscription, the timer below still finds an owner that returns.
	arrivals, err := c.cfg.Bus.Conn.Subscribe(subjects.Arrival(c.cfg.address(owner)), func(*nats.Msg) { list.wake.Notify() })
	if err == nil {
		defer func() { _ = arrivals.Unsubscribe() }()
	}
	connection := c.cfg.Bus.ConnContext()
	var reconnectedAt time.Time
	var nextPing <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-list.wake:
		case <-nextPing:
		case <-connection.Done():
		}
		time.Sleep(pingDelay)
		items := c.front(list)
		status, err := c.askOwner(ctx, owner, items)
		if err != nil {
			c.cfg.Log.Warn("cannot look for an owner", "owner", owner, "error", err)
			nextPing = time.After(c.cfg.AbsentAfter)
			continue
		}
		if connection.Err() != nil { // an outage does not count as the owner's absence either
			connection = c.cfg.Bus.ConnContext()
			reconnectedAt = time.Now()
		}
		resolved := 0
		var pause time.Duration
		for _, item := range items {
			waited := min(time.Since(item.since), time.Since(reconnectedAt))
			if !c.resolve(ctx, item.Item, status, waited) {
				// Keep asking, less and less often. An owner that was only cut off from
				// this server may return without announcing it.
				pause = max(pingDelay, min(waited/2, c.cfg.AbsentAfter-waited))
				break
			}
			resolved++
		}
		if empty := c.dropFront(owner, list, resolved); empty {
			return
		}
		nextPing = time.After(pause)
	}
}

// front returns the oldest items, as many as fit one ping.
func (c *confirmer) front(list *unconfirmedList) []unconfirmed {
	limit := c.cfg.Bus.MaxBody() / pingBytesPerItem
	c.mu.Lock()
	defer c.mu.Unlock()
	return list.items[:min(len(list.items), limit)]
}

// dropFront removes the oldest count items, and the list itself if that empties it.
func (c *confirmer) dropFront(owner string, list *unconfirmedList, count int) (empty bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	list.items = list.items[count:]
	if len(list.items) > 0 {
		return false
	}
	delete(c.byOwner, owner)
	return true
}

// askOwner pings the owner about those of the items that it has not consumed.
func (c *confirmer) askOwner(ctx context.Context, owner string, items []unconfirmed) (status ownerStatus, err error) {
	var ping Ping
	for _, item := range items {
		if !c.cfg.Source.Consumed(item.JobID) {
			ping.Messages = append(ping.Messages, item.ref)
			ping.Jobs = append(ping.Jobs, item.JobID)
		}
	}
	ping.Messages = slices.Compact(ping.Messages)
	if len(ping.Messages) == 0 {
		return status, nil
	}
	// The messages that an earlier sidecar published have no ref. So the first few
	// pings make the owner scan, whatever it has.
	if i := slices.Index(ping.Messages, bus.Ref{}); i >= 0 && time.Since(items[0].since) < 4*pingDelay {
		ping.Messages[i].Sequence = unreachedSeq
	}
	address := c.cfg.address(owner)
	status.live, err = PingSession(ctx, c.cfg.Bus, address, ping)
	if err == nil && status.live == nil {
		status.info, err = ReadSessionInfo(ctx, c.cfg.Bus, address)
	}
	return status, err
}

// resolve acts on the owner's status, and reports whether the item needs no more watching.
func (c *confirmer) resolve(ctx context.Context, item Item, status ownerStatus, waited time.Duration) bool {
	live := status.live
	switch {
	case c.cfg.Source.Consumed(item.JobID):
	case status.info.Closed || (live != nil && live.Closed):
		return c.giveUp(ctx, item, codec.OwnerClosed)
	case live != nil && !item.resent && slices.Contains(live.Lacks, item.JobID):
		if waited < resendAfter {
			return false
		}
		// This is done only once, because an owner also lacks a result that it rejected.
		c.resend(Item{JobID: item.JobID, Owner: item.Owner, Epoch: item.Epoch, AfterEvents: item.AfterEvents, resent: true})
		return true
	case live != nil:
		// A message that is missing for longer is one that the owner has erased.
		if live.Missing && waited < 2*staleLeaderWindow {
			return false
		}
	case waited < c.cfg.AbsentAfter:
		return false
	case status.info.writtenAt.UnixMilli() <= item.PublishedAt:
		// If the SessionInfo is newer, the owner has run since, and has seen the result.
		return c.giveUp(ctx, item, codec.OwnerAbsent)
	}
	c.cfg.Source.Handed(item.JobID)
	return true
}

// giveUp makes a dead letter of a result. It reports false if the write failed. An event
// is only left in the result stream, where an owner that returns still finds it.
func (c *confirmer) giveUp(ctx context.Context, item Item, reason codec.Reason) bool {
	if result, err := c.cfg.result(item.JobID); err == nil && result.Event == nil {
		result.Epoch = item.Epoch
		origin := subjects.Origin{Owner: c.cfg.address(item.Owner), Writer: c.cfg.Runner, Key: ids.RandomToken()}
		if _, err := writeDeadLetter(ctx, c.cfg.Bus, origin, result, reason, c.cfg.DeadRetention); err != nil {
			return false
		}
		c.cfg.Source.Kept(item.JobID, true)
	}
	c.cfg.Source.Handed(item.JobID)
	return true
}
