package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Options say which local sidecar to use. Session and Home default to
// JOBCAR_SESSION and JOBCAR_HOME. No session is inferred from a harness's variables.
type Options struct {
	Session string
	Home    string
	// Runner names the sidecar of a job's own session. In a job it is found without.
	Runner string
	// Settings are flags of `jobcar up` by name, for when the sidecar has to be started.
	Settings map[string][]string
	// NoStart makes a call fail with ErrNotRunning in place of starting the sidecar.
	NoStart bool
}

// Errors of a local client, for errors.Is.
var (
	ErrNotRunning = local.ErrNotRunning
	ErrDown       = local.ErrDown
	errClosed     = codec.Unavailable.Errorf("the client is closed")
)

func isDown(err error) bool { return errors.Is(err, ErrDown) || errors.Is(err, errClosed) }

// Connect returns a client of a session on this machine. Its jobs get this
// process's directory and environment. If no sidecar serves the session, one is
// started: from this program if it imports package sidecar, else from the
// jobcar on PATH.
func Connect(ctx context.Context, o Options) (*Client, error) {
	target, err := local.Locate(o.Home, o.Session)
	if err != nil {
		return nil, err
	}
	target.Given = o.Settings
	target.Passive = o.NoStart
	target.Host = local.HostFrom(ctx)
	target.Runner = cmp.Or(o.Runner, target.Runner)
	s := &socket{target: target, dialing: make(chan struct{}, 1), holders: map[string]context.CancelCauseFunc{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if _, err := s.connect(ctx); err != nil {
		s.close()
		return nil, err
	}
	return &Client{s}, nil
}

// socket is the transport to a local sidecar, also to one in this process. The connection
// itself is the presence of its holders.
type socket struct {
	target   local.Target
	ctx      context.Context
	cancel   context.CancelFunc
	watching sync.WaitGroup
	dialing  chan struct{} // a lock that can be waited for with a context

	mu      sync.Mutex
	conn    *local.Conn
	holders map[string]context.CancelCauseFunc
}

func (s *socket) local() bool { return true }

// current returns the connection, or nil if there is none or it has ended.
func (s *socket) current() *local.Conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil && s.conn.Err() != nil {
		s.dropConn()
	}
	return s.conn
}

// dropConn forgets a connection that has ended, and ends the holders if the sidecar was shut down.
// The caller holds the lock.
func (s *socket) dropConn() {
	if err := s.conn.Err(); errors.Is(err, ErrDown) {
		for _, cancel := range s.holders {
			cancel(err)
		}
		clear(s.holders)
	}
	s.conn = nil
}

func (s *socket) connect(ctx context.Context) (*local.Conn, error) {
	if conn := s.current(); conn != nil {
		return conn, nil
	}
	select {
	case s.dialing <- struct{}{}:
		defer func() { <-s.dialing }()
	case <-ctx.Done():
	}
	conn := s.current()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case s.ctx.Err() != nil:
		return nil, errClosed
	case conn != nil:
		return conn, nil
	}
	conn, err := s.target.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		conn.Close()
		return nil, errClosed
	}
	for name := range s.holders {
		conn.Tell(protocol.OpHold.Name, marshal.Pack(protocol.HoldParams{Holder: name}))
	}
	s.conn = conn
	s.watching.Go(func() { s.watch(conn) })
	return conn, nil
}

// watch reconnects as soon as the connection ends, if a holder is busy with a batch.
// Otherwise the next sidecar would give that batch to somebody else.
func (s *socket) watch(conn *local.Conn) {
	<-conn.Done()
	s.current()
	s.mu.Lock()
	needed := len(s.holders) > 0
	s.mu.Unlock()
	if needed {
		_, _ = s.connect(s.ctx) // the next call reports a failure
	}
}

// call sends a request, and sends it again to the next sidecar if this one dies.
func (s *socket) call(ctx context.Context, op string, body []byte) ([]byte, error) {
	// A request that itself kills the sidecar must not do so for ever.
	const maxQuickLosses, quick = 20, time.Second
	started, _ := ctx.Value(startedKey{}).(func(string))
	for losses := 0; ; losses++ {
		conn, err := s.connect(ctx)
		if err != nil {
			return nil, err
		}
		sent := time.Now()
		reply, err := conn.Call(ctx, op, body, started)
		if !errors.Is(err, local.ErrLost) || losses == maxQuickLosses {
			return reply, err
		}
		if time.Since(sent) > quick {
			losses = 0
		}
		body = bodyForRetry(ctx, body)
	}
}

func (s *socket) hold(ctx context.Context) (string, context.Context, func()) {
	// The pid lets a new sidecar tell a holder that died from one that will be back.
	name := fmt.Sprintf("%d.%s", os.Getpid(), ids.RandomToken())
	ctx, cancel := context.WithCancelCause(ctx)
	s.current() // a shutdown from before now does not concern this holder
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holders[name] = cancel
	return name, ctx, func() {
		cancel(nil)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.holders, name)
	}
}

func (s *socket) handling(string) func() { return func() {} }

// release waits for the answer, so that the caller's next call finds the batch free.
func (s *socket) release(holder string) {
	ctx, cancel := context.WithTimeout(s.ctx, releaseTimeout)
	defer cancel()
	if conn := s.current(); conn != nil {
		_, _ = conn.Call(ctx, protocol.OpHold.Name, marshal.Pack(protocol.HoldParams{Holder: holder, Release: true}), nil)
	}
}

// releaseTimeout bounds a release. Its holder lapses in any case.
const releaseTimeout = time.Second

func (s *socket) close() {
	s.mu.Lock()
	s.cancel()
	for _, cancel := range s.holders {
		cancel(errClosed)
	}
	conn := s.conn
	s.mu.Unlock()
	if conn != nil {
		conn.Close()
	}
	s.watching.Wait()
}
