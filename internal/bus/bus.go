// Package bus is how jobcar uses NATS: the connection, the fixed set of streams,
// and reads and writes that are retried through an outage.
//
// Streams are read through consumers that last for one read (Scan, Last), and are
// followed through their republish subjects (Follow). So the number of streams and
// consumers that a server keeps or replicates does not grow with the sessions.
//
// Everything here also works on a fleet, where a session may use only its own
// subjects and may neither purge nor delete. See Permissions.Isolated.
//
// The two locks, room.mu and connMonitor.mu, are never held together, nor over a
// request to the server.
package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// attemptTimeout bounds one exchange with the server.
const attemptTimeout = 3 * time.Second

// Bus is a connection on which jobcar's streams exist. It is safe for concurrent use.
type Bus struct {
	Conn *nats.Conn
	// Permissions are as they were when the bus was opened.
	Permissions Permissions
	// Clustered says that the streams are on a cluster, where a read can be
	// answered by a stream leader that has just been replaced.
	Clustered bool
	// Distant says that the streams are beyond a leaf node's link, a gateway or an import.
	// That way can be cut while the connection stays up.
	Distant bool

	session   string
	settings  settings.Settings
	apiPrefix string // "" for the server's own JetStream
	hasQueued bool
	js        jetstream.JetStream
	log       *slog.Logger
	monitor   connMonitor
	room      room

	spareInbox atomic.Pointer[nats.Subscription] // see takeSpareInbox

	poolsOpen  atomic.Bool // the streams of pools are known to exist
	bodiesOpen atomic.Bool // and so is that of large bodies
	sawPieces  atomic.Bool // a scan has passed a piece of a large message
}

// Open returns a Bus on a connection, and creates the streams that are missing. If accept is
// not nil, it can first refuse the connection by returning a *codec.Error.
func Open(ctx context.Context, connection *Connection, log *slog.Logger, accept func(Permissions) error) (*Bus, error) {
	conn := connection.Conn
	if limit := conn.MaxPayload(); limit > 0 && limit < MinPayload {
		return nil, codec.Unavailable.Errorf("the NATS server's max_payload is %d bytes, and jobcar needs at least %d", limit, MinPayload)
	}
	prefix := connection.Settings.APIPrefix()
	js, err := jetstream.NewWithAPIPrefix(conn, cmp.Or(prefix, subjects.APIPrefix))
	if err != nil {
		return nil, err
	}
	b := &Bus{Conn: conn, session: connection.Session, settings: connection.Settings, apiPrefix: prefix, js: js, log: log}
	b.room.streams = map[subjects.Stream]streamRoom{}
	b.monitor.start(conn)
	err = b.Retry(ctx, "ask the server for its permissions", func(ctx context.Context) (err error) {
		b.Permissions, err = readPermissions(ctx, conn)
		// A server maps its own domain's prefix to the plain one before it checks permissions.
		if !hasJetStream(conn) || prefix != subjects.DomainPrefix(conn.ConnectedDomain()) {
			b.Permissions.apiPrefix = prefix
		}
		if err != nil || accept == nil {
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

// Close stops watching the connection, which it leaves open.
func (b *Bus) Close() {
	b.monitor.stop()
	if spare := b.spareInbox.Swap(nil); spare != nil {
		_ = spare.Unsubscribe() // it fails only if the connection is closed
	}
}

// JetStream returns the client library's JetStream API for the connection.
func (b *Bus) JetStream() jetstream.JetStream { return b.js }

// AuthContext returns a context that ends when the server stops accepting the credentials.
func (b *Bus) AuthContext() context.Context { return b.monitor.authCtx }

// Log returns the logger that the bus was opened with.
func (b *Bus) Log() *slog.Logger { return b.log }

// ConnContext returns a context that ends when the connection next drops or returns.
func (b *Bus) ConnContext() context.Context { return b.monitor.connContext() }

// Retry repeats attempt until it succeeds, fails with a *codec.Error or
// ErrConflict, or ctx ends. A disconnect cancels the current attempt, and a
// reconnect starts the next at once. What names the operation, as in "cannot <what>".
func (b *Bus) Retry(ctx context.Context, what string, attempt func(context.Context) error) error {
	var delays *backoff.ExponentialBackOff // nil until an attempt has failed
	for {
		connection := b.ConnContext()
		err := b.try(ctx, connection, attempt)
		_, permanent := errors.AsType[*codec.Error](err)
		if err == nil || permanent || errors.Is(err, ErrConflict) {
			return err
		}
		if ctx.Err() != nil {
			return b.Unavailable(what)
		}
		b.monitor.noteFailure(err)
		if delays == nil {
			b.log.Warn("retrying", "what", what, "error", err)
			delays = backoff.NewExponentialBackOff(backoff.WithInitialInterval(20*time.Millisecond),
				backoff.WithMaxInterval(time.Second/2), backoff.WithMaxElapsedTime(0))
		}
		if delays.GetElapsedTime() > partitionTimeout {
			b.monitor.switchServer(b.log)
		}
		select {
		case <-ctx.Done():
			return b.Unavailable(what)
		case <-connection.Done():
		case <-time.After(delays.NextBackOff()):
		}
	}
}

// try makes one attempt, which is cancelled if the connection context ends.
func (b *Bus) try(ctx, connection context.Context, attempt func(context.Context) error) error {
	if !b.Conn.IsConnected() {
		return errors.Join(errors.New("not connected to NATS"), b.Conn.LastError())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(connection, cancel)
	defer stop()
	return attempt(ctx)
}

// Unavailable returns the error for giving up on an operation, with the latest
// failure on this bus as its cause.
func (b *Bus) Unavailable(what string) error {
	if cause := b.monitor.lastFailure(); cause != nil {
		return codec.Unavailable.Errorf("cannot %s: %v", what, cause)
	}
	return codec.Unavailable.Errorf("cannot %s: JetStream has not answered", what)
}
