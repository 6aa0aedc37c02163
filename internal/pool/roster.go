package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// answerTimeout is how long a runner, or JetStream, has to answer one question.
	answerTimeout = 3 * time.Second
	// minKeep leaves time to renew an entry, whose expiry is in whole seconds.
	minKeep       = 3 * time.Second
	rosterVersion = 1
)

// Membership is a runner's entry in a pool's roster, and its answers to those who find it there.
//
// The roster spares a reader from asking every session, and from waiting to see how many
// answer. An entry expires unless it is renewed, so a runner that is killed leaves none for long.
type Membership struct {
	bus          *bus.Bus
	pool, runner string
	keep         time.Duration
	overwritten  notify.Notifier
	subs         []*nats.Subscription
}

// MayEnroll reports whether the credentials allow Enroll. Those from an older jobcar do not.
func MayEnroll(b *bus.Bus, pool, runner string) bool { return mayCount(b, runner, pool) }

// Enroll enters runner in the roster of a pool, for the time keep. Status is called for
// each question. The caller must call Hold.
func Enroll(ctx context.Context, b *bus.Bus, pool, runner string, keep time.Duration, status func() codec.PoolMember) (*Membership, error) {
	m := &Membership{bus: b, pool: pool, runner: runner, keep: max(keep, minKeep), overwritten: notify.New()}
	statuses, statusErr := bus.Answer(b.Conn, subjects.RunnerStatus(pool, runner), func([]byte) []byte { return marshal.Pack(status()) })
	counts, countErr := b.Conn.QueueSubscribe(subjects.QueueCount(pool), subjects.Service, m.answerCount)
	feed, feedErr := b.Follow(subjects.RosterEntry(pool, runner), func(entry *bus.Stored) {
		if !entry.Genuine() {
			m.overwritten.Notify()
		}
	}, m.overwritten.Notify)
	m.subs = []*nats.Subscription{statuses, counts, feed}
	if err := errors.Join(statusErr, countErr, feedErr, m.renew(ctx)); err != nil {
		m.unsubscribe()
		return nil, err
	}
	return m, nil
}

// Hold renews the entry until ctx ends, and then stops answering.
func (m *Membership) Hold(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
			continue
		case <-time.After(m.keep / 3):
		case <-m.overwritten:
		case <-m.bus.ConnContext().Done(): // it may have expired meanwhile
		}
		_ = m.renew(ctx) // if the server refuses, the next round tries again
	}
	m.unsubscribe()
}

// Remove takes the entry out of the roster, after Hold. If that fails, it expires.
func (m *Membership) Remove() {
	if !m.bus.Conn.IsConnected() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	_ = m.bus.Erase(ctx, subjects.SessionStream, bus.Ref{Subject: subjects.RosterEntry(m.pool, m.runner)})
}

func (m *Membership) renew(ctx context.Context) error {
	body := marshal.Pack(map[string]int{"v": rosterVersion})
	_, err := m.bus.Store(ctx, bus.Write{Subject: subjects.RosterEntry(m.pool, m.runner), Body: body, Keep: m.keep})
	return err
}

func (m *Membership) unsubscribe() {
	for _, sub := range m.subs {
		_ = sub.Unsubscribe() // it fails only if there is no subscription or connection
	}
}

// answerCount counts the queue for a session that may not read it. If that fails, it is silent.
func (m *Membership) answerCount(request *nats.Msg) {
	if !subjects.IsReply(request.Reply) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	if count, err := countQueued(ctx, m.bus, m.runner, m.pool); err == nil {
		_ = request.Respond(marshal.Pack(count))
	}
}

// readRoster returns the sorted names of the runners that are entered for a pool.
func readRoster(ctx context.Context, b *bus.Bus, pool string) (runners []string, err error) {
	err = b.Scan(ctx, subjects.SessionStream, subjects.RosterEntry(pool, subjects.Any), 0, func(entry *bus.Stored) error {
		runners = append(runners, subjects.Host(subjects.SessionOf(entry.Subject)))
		return nil
	})
	slices.Sort(runners)
	return slices.Compact(runners), err // one that is renewed during the read comes twice
}

// Members returns what each live runner of a pool says of itself, by name. It needs
// credentials with any right to that pool.
func Members(ctx context.Context, b *bus.Bus, pool string) ([]codec.PoolMember, error) {
	const maxConcurrent = 256
	runners, err := readRoster(ctx, b, pool)
	if err != nil {
		return nil, err
	}
	members := make([]codec.PoolMember, len(runners))
	var questions errgroup.Group
	questions.SetLimit(maxConcurrent)
	for i, runner := range runners {
		questions.Go(func() error {
			answered, err := ask(ctx, b, subjects.RunnerStatus(pool, runner), &members[i])
			members[i].Session = ""
			if answered {
				members[i].Session = runner
			}
			return err
		})
	}
	err = questions.Wait()
	return slices.DeleteFunc(members, func(m codec.PoolMember) bool { return m.Session == "" }), err
}

// ask decodes a runner's answer into reply. An error is about the caller's own connection.
func ask(ctx context.Context, b *bus.Bus, subject string, reply any) (answered bool, err error) {
	if !b.Permissions.May(subject) {
		return false, codec.PermissionDenied.Errorf("these credentials may not ask a pool's runners; `jobcar fleet creds` grants that with --watch, --submit or --serve")
	}
	waiting, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := bus.Request(waiting, b.Conn, &nats.Msg{Subject: subject, Reply: bus.NewInbox(b.Conn)})
	switch {
	case err == nil:
		return marshal.Unpack(answer.Data, reply) == nil, nil
	case errors.Is(err, nats.ErrNoResponders):
		return false, nil
	case ctx.Err() == nil && b.Conn.FlushTimeout(bus.PingTimeout) == nil: // the silence is the runner's
		return false, nil
	}
	return false, codec.Unavailable.Errorf("cannot ask a pool's runners: %v", err)
}
