package bus

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
)

const (
	// partitionTimeout is longer than an election takes. A server on which JetStream
	// has not answered for so long is cut off from the rest of its cluster.
	partitionTimeout = 12 * time.Second
	// maxAuthFailures is how many checks in a row must find the credentials refused.
	// A single refusal may come from a server that is still starting.
	maxAuthFailures = 3
)

// connMonitor tracks the health of a connection.
type connMonitor struct {
	conn    *nats.Conn
	authCtx context.Context // ends when the credentials are refused
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	connCtx    context.Context // ends, and is replaced, when the connection's status changes
	endConnCtx context.CancelFunc
	failure    error // of the latest attempt that was retried
	switchedAt time.Time
}

func (m *connMonitor) start(conn *nats.Conn) {
	m.conn = conn
	m.connCtx, m.endConnCtx = context.WithCancel(context.Background())
	authCtx, refuse := context.WithCancelCause(context.Background())
	m.authCtx = authCtx
	ctx, cancel := context.WithCancel(context.Background())
	m.cancel = cancel
	changes := conn.StatusChanged()
	m.running.Go(func() { m.watch(ctx, changes, refuse) })
}

func (m *connMonitor) stop() {
	m.cancel()
	m.running.Wait()
}

func (m *connMonitor) watch(ctx context.Context, changes chan nats.Status, refuse context.CancelCauseFunc) {
	defer m.conn.RemoveStatusListener(changes)
	authFailures := 0
	for {
		// The library reconnects by itself and keeps only its last error. So while it
		// is disconnected, look at that error every second.
		var check <-chan time.Time
		if m.conn.IsConnected() {
			authFailures = 0
		} else {
			check = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return
		case <-changes:
			m.mu.Lock()
			m.endConnCtx()
			m.connCtx, m.endConnCtx = context.WithCancel(context.Background())
			m.mu.Unlock()
		case <-check:
			err := m.conn.LastError()
			if !isAuthError(err) {
				authFailures = 0
				continue
			}
			authFailures++
			if authFailures == maxAuthFailures {
				refuse(codec.PermissionDenied.Errorf("the server no longer accepts these credentials: %v", err))
			}
		}
	}
}

func isAuthError(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthRevoked) || errors.Is(err, nats.ErrAuthExpired)
}

func (m *connMonitor) connContext() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.connCtx
}

func (m *connMonitor) noteFailure(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
}

func (m *connMonitor) lastFailure() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.failure
}

// switchServer reconnects to another server of the cluster, unless that was done recently.
func (m *connMonitor) switchServer(log *slog.Logger) {
	if len(m.conn.Servers()) <= 1 || !m.conn.IsConnected() {
		return
	}
	m.mu.Lock()
	due := time.Since(m.switchedAt) > partitionTimeout/2
	if due {
		m.switchedAt = time.Now()
	}
	m.mu.Unlock()
	if due {
		log.Warn("trying another server of the cluster", "left", m.conn.ConnectedServerName())
		_ = m.conn.ForceReconnect() // fails only if the connection is closed
	}
}
