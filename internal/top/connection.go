package top

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// connection is one connection to the bus. It begins by fetching everything, so
// nothing that was missed before it matters.
type connection struct {
	target local.Target
	state  *state
	nats   *nats.Conn
	lost   chan struct{}
	queue  *refreshQueue
	// scope is subjects.Any, or the one session that the credentials are for.
	scope string
	// streams is nil with one session's credentials, which cannot read them.
	streams *bus.Bus
}

// serve returns when the connection is lost, or ctx ends.
func (c *connection) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var refreshing sync.WaitGroup
	c.queue.add(allSessions, needJobs)
	refreshing.Go(func() { c.refreshLoop(ctx) })
	refreshing.Go(func() { c.poolLoop(ctx) })
	select {
	case <-c.lost:
	case <-ctx.Done():
	}
	cancel()
	c.nats.Close()
	refreshing.Wait()
	if c.streams != nil {
		c.streams.Close()
	}
}

// subscribe listens as widely as the credentials allow, and sets the scope.
func (c *connection) subscribe() error {
	for _, scope := range []string{subjects.Any, c.target.Session} {
		events := subjects.Events(scope)
		if err := errors.Join(c.listen(events, c.onJobEvent), c.nats.FlushTimeout(fetchTimeout)); err != nil {
			return codec.Unavailable.Errorf("cannot subscribe to %s: %v", events, err)
		}
		lastErr := c.nats.LastError()
		refused := errors.Is(lastErr, nats.ErrPermissionViolation) && strings.Contains(lastErr.Error(), events)
		if !refused {
			c.scope = scope
			return c.subscribeToDeliveries()
		}
	}
	return codec.PermissionDenied.Errorf("these credentials may not watch session %s; name theirs with --session", c.target.Session)
}

func (c *connection) subscribeToDeliveries() error {
	onArrival := needJobs
	if c.scope != subjects.Any { // only a sidecar can then read the dead letters
		onArrival |= needDeadLetters
	}
	results := func(session string) string { return subjects.Feed(subjects.Results(session)) }
	deadLetters := func(session string) string { return subjects.Feed(subjects.DeadLetters(session)) }
	return errors.Join(
		c.refreshOn(subjects.Arrival, onArrival),
		c.refreshOn(subjects.Ledger, needDeadLettersIfAny),
		c.refreshOn(results, needStatus),
		c.refreshOn(deadLetters, needDeadLetters),
	)
}

// refreshOn takes each message on a session's subject as a sign that the session has changed.
func (c *connection) refreshOn(subjectOf func(session string) string, needs need) error {
	prefix, _, _ := strings.Cut(subjectOf(subjects.Any), subjects.Any)
	return c.listen(subjectOf(c.scope), func(m *nats.Msg) {
		name, _, _ := strings.Cut(m.Subject[len(prefix):], ".")
		if subjects.CheckName(name) == nil {
			c.queue.add(name, needs|needRecheck)
		}
	})
}

func (c *connection) listen(subject string, handler nats.MsgHandler) error {
	sub, err := c.nats.Subscribe(subject, handler)
	if err != nil {
		return err
	}
	return sub.SetPendingLimits(-1, -1) // over a limit the library would drop messages
}

// onJobEvent believes an event only if it agrees with its subject, for which the
// server has checked the sender's permission.
func (c *connection) onJobEvent(m *nats.Msg) {
	var j codec.Job
	if marshal.Unpack(m.Data, &j) != nil {
		return
	}
	sender := subjects.Last(m.Subject)
	owner := cmp.Or(codec.OrZero(j.SessionID), sender)
	runner := cmp.Or(codec.OrZero(j.Runner), sender)
	agrees := m.Subject == subjects.Event(owner, j.ID, string(j.Status), sender)
	// The owner speaks for a job that no runner has: one that is in a pool, or was lost.
	maySpeak := sender == runner || sender == owner || ids.IsJob(owner)
	validNames := ids.IsJob(j.ID) && subjects.CheckName(owner) == nil && subjects.CheckName(runner) == nil
	if !agrees || !maySpeak || !validNames {
		return
	}
	c.state.write(func() { c.state.setJob(owner, &j, time.Now()) })
	c.queue.add(owner, needStatus)
	if j.Pool != "" {
		c.queue.poolsChanged.Notify()
	}
}
