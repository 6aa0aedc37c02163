// Package bus is jobcar's use of NATS: the connection, the fixed set of streams,
// and retrying through an outage.
//
// Streams are read through consumers that last for one read, and followed through
// republishing, so nothing that the server keeps or replicates grows with sessions.
package bus

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
)

const (
	// attemptTimeout bounds one exchange with the server.
	attemptTimeout = 3 * time.Second
	// strandedAfter is longer than an election takes. A server that has had no
	// answer from JetStream for so long is cut off from the rest of its cluster.
	strandedAfter = 12 * time.Second
)

// Bus is a connection on which jobcar's streams exist.
type Bus struct {
	Conn *nats.Conn
	// Permissions is as it was when the bus was opened.
	Permissions Permissions
	Clustered   bool
	js          jetstream.JetStream
	admitted    context.Context
	pools       atomic.Bool // their streams exist
	sawPieces   atomic.Bool // a scan has passed one
	log         *slog.Logger

	mu      sync.Mutex
	link    context.Context
	relink  context.CancelFunc
	trouble error
	movedAt time.Time // to another server
	// maxStored is the least max_msg_size that an operator has given a stream, or 0.
	maxStored int

	close    context.CancelFunc
	watching sync.WaitGroup
}

// Open creates the streams that are missing, unless accept refuses the bus. That
// may be nil. Close leaves conn open.
func Open(ctx context.Context, conn *nats.Conn, log *slog.Logger, accept func(Permissions) error) (*Bus, error) {
	if limit := conn.MaxPayload(); limit > 0 && limit < MinPayload {
		return nil, codec.Unavailable.Errorf("the NATS server's max_payload is %d bytes, and jobcar needs at least %d", limit, MinPayload)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	b := &Bus{Conn: conn, Clustered: conn.ConnectedClusterName() != "", js: js, log: log}
	b.link, b.relink = context.WithCancel(context.Background())
	watch, cancel := context.WithCancel(context.Background())
	b.close = cancel
	changes := conn.StatusChanged()
	admitted, expel := context.WithCancelCause(context.Background())
	b.admitted = admitted
	b.watching.Go(func() { b.watch(watch, changes, expel) })
	err = b.Retry(ctx, "ask the server for its permissions", func(ctx context.Context) (err error) {
		if b.Permissions, err = askStanding(ctx, conn); err != nil || accept == nil {
			return err
		}
		return accept(b.Permissions)
	})
	if err == nil {
		err = b.openStreams(ctx)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// JetStream returns the library's own view of the connection.
func (b *Bus) JetStream() jetstream.JetStream { return b.js }

// Close stops watching the connection.
func (b *Bus) Close() {
	b.close()
	b.watching.Wait()
}

// AuthContext returns a context that ends when the server has stopped accepting the credentials.
func (b *Bus) AuthContext() context.Context { return b.admitted }

func (b *Bus) watch(ctx context.Context, changes chan nats.Status, expel context.CancelCauseFunc) {
	const refusalsOfNote = 3 // one may be a server that is starting
	defer b.Conn.RemoveStatusListener(changes)
	for refusals := 0; ; {
		var check <-chan time.Time
		if b.Conn.IsConnected() {
			refusals = 0
		} else { // the library keeps only its last error, and tries again by itself
			check = time.After(time.Second)
		}
		select {
		case <-check:
			err := b.Conn.LastError()
			refusals++
			if !errors.Is(err, nats.ErrAuthorization) && !errors.Is(err, nats.ErrAuthRevoked) && !errors.Is(err, nats.ErrAuthExpired) {
				refusals = 0
			} else if refusals == refusalsOfNote {
				expel(codec.PermissionDenied.Errorf("the server no longer accepts these credentials: %v", err))
			}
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

// ConnContext returns a context that ends when the connection next drops or returns.
func (b *Bus) ConnContext() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.link
}

// Retry repeats attempt until it succeeds, fails with a *codec.Error or
// ErrConflict, or ctx ends. A dropped connection ends the attempt under way, and
// its return begins the next at once.
func (b *Bus) Retry(ctx context.Context, what string, attempt func(context.Context) error) error {
	var pace *backoff.ExponentialBackOff
	for {
		link := b.ConnContext()
		err := b.try(ctx, link, attempt)
		if _, final := errors.AsType[*codec.Error](err); err == nil || final || errors.Is(err, ErrConflict) {
			return err
		}
		if ctx.Err() == nil {
			b.noteTrouble(err, pace != nil && pace.GetElapsedTime() > strandedAfter)
		}
		if pace == nil && ctx.Err() == nil {
			b.log.Warn("retrying", "what", what, "error", err)
		}
		if pace == nil {
			pace = backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond),
				backoff.WithMaxInterval(time.Second/2), backoff.WithMaxElapsedTime(0))
		}
		select {
		case <-ctx.Done():
			return b.Unavailable(what)
		case <-link.Done():
		case <-time.After(pace.NextBackOff()):
		}
	}
}

func (b *Bus) noteTrouble(err error, stranded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trouble = err
	if stranded && len(b.Conn.Servers()) > 1 && b.Conn.IsConnected() && time.Since(b.movedAt) > strandedAfter/2 {
		b.movedAt = time.Now()
		b.log.Warn("trying another server of the cluster", "left", b.Conn.ConnectedServerName())
		_ = b.Conn.ForceReconnect() // fails only if the connection is closed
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
