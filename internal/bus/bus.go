// Package bus is jobcar's use of NATS: the connection, the fixed set of streams,
// and retrying through an outage.
//
// It creates no JetStream consumers. Messages are read with direct gets and
// followed through republishing, so nothing on the server grows with sessions.
package bus

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// attemptTimeout bounds one exchange with the server.
	attemptTimeout = 5 * time.Second
	// PingTimeout bounds the wait for a sidecar that may not be there.
	PingTimeout = time.Second
)

// Bus is a connection on which jobcar's streams exist.
type Bus struct {
	Conn *nats.Conn
	// ID tells this set of streams from any other, such as one made anew.
	ID      string
	js      jetstream.JetStream
	streams map[subjects.Stream]jetstream.Stream
	log     *slog.Logger

	mu      sync.Mutex
	link    context.Context
	relink  context.CancelFunc
	trouble error

	close    context.CancelFunc
	watching sync.WaitGroup
}

// Open creates the streams that are missing. Close leaves conn open.
func Open(ctx context.Context, conn *nats.Conn, log *slog.Logger) (*Bus, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := &Bus{Conn: conn, js: js, log: log}
	b.link, b.relink = context.WithCancel(context.Background())
	watch, cancel := context.WithCancel(context.Background())
	b.close = cancel
	changes := conn.StatusChanged()
	b.watching.Go(func() { b.watch(watch, changes) })
	if err := b.Retry(ctx, "open the streams", b.openStreams); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Close stops watching the connection.
func (b *Bus) Close() {
	b.close()
	b.watching.Wait()
}

func (b *Bus) watch(ctx context.Context, changes chan nats.Status) {
	defer b.Conn.RemoveStatusListener(changes)
	for {
		select {
		case <-changes:
			b.mu.Lock()
			b.relink()
			b.link, b.relink = context.WithCancel(context.Background())
			b.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// Link returns a context that ends when the connection next drops or returns.
func (b *Bus) Link() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.link
}

// Retry repeats attempt until it succeeds, fails with a *codec.Error or
// ErrConflict, or ctx ends. A dropped connection ends the attempt under way, and
// its return begins the next at once.
func (b *Bus) Retry(ctx context.Context, what string, attempt func(context.Context) error) error {
	var pace backoff.BackOff
	for {
		link := b.Link()
		err := b.try(ctx, link, attempt)
		if _, final := errors.AsType[*codec.Error](err); err == nil || final || errors.Is(err, ErrConflict) {
			return err
		}
		if ctx.Err() == nil {
			b.mu.Lock()
			b.trouble = err
			b.mu.Unlock()
		}
		if pace == nil && ctx.Err() == nil {
			b.log.Warn("retrying", "what", what, "error", err)
		}
		if pace == nil {
			pace = backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond),
				backoff.WithMaxInterval(5*time.Second), backoff.WithMaxElapsedTime(0))
		}
		select {
		case <-ctx.Done():
			return b.Unavailable(what)
		case <-link.Done():
		case <-time.After(pace.NextBackOff()):
		}
	}
}

func (b *Bus) try(ctx, link context.Context, attempt func(context.Context) error) error {
	if !b.Conn.IsConnected() {
		return errors.Join(errors.New("not connected to NATS"), b.Conn.LastError())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(link, cancel)()
	return attempt(ctx)
}

// Unavailable is the error for having given up on what, with the latest cause.
func (b *Bus) Unavailable(what string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.trouble == nil {
		return codec.Unavailable.Errorf("cannot %s: JetStream has not answered", what)
	}
	return codec.Unavailable.Errorf("cannot %s: %v", what, b.trouble)
}

// Answers reports whether somebody answers on subject. An error means that the
// asker's own connection is in doubt, which says nothing of the other side.
func Answers(ctx context.Context, conn *nats.Conn, subject string) (bool, error) {
	ping, cancel := context.WithTimeout(ctx, PingTimeout)
	defer cancel()
	_, err := conn.RequestWithContext(ping, subject, nil)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return false, nil
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return false, conn.FlushTimeout(PingTimeout)
	}
	return err == nil, err
}

// Answer answers every ping on subject.
func Answer(conn *nats.Conn, subject string) (*nats.Subscription, error) {
	return conn.Subscribe(subject, func(m *nats.Msg) {
		if subjects.IsReply(m.Reply) {
			_ = m.Respond(nil) // the asker takes silence for absence
		}
	})
}
