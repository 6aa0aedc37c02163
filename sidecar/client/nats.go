package client

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/subjects"
)

// OverNATS returns a client that calls the sidecar of runner as the session
// caller. Give the same name twice to act as that session, with its inbox. Jobs
// get the runner's workspace and a minimal environment. Close leaves conn open.
func OverNATS(conn *nats.Conn, runner, caller string) (*Client, error) {
	err := subjects.CheckName(runner)
	if err == nil && caller != subjects.Operator {
		err = subjects.CheckName(caller)
	}
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("%v", err)
	}
	r := &remote{conn: conn, runner: runner, caller: caller}
	r.life, r.end = context.WithCancelCause(context.Background())
	return &Client{r}, nil
}

// remote is the transport over request subjects. NATS does not tell of a
// client's death, so here a holder's presence is a lease.
type remote struct {
	conn           *nats.Conn
	runner, caller string
	life           context.Context
	end            context.CancelCauseFunc
}

// suspicion is how long a reply may take before the sidecar is looked for. A
// wildcard subscriber keeps NATS from answering "no responders".
const suspicion = 400 * time.Millisecond

// restartPatience is how long a sidecar has to follow its broker back.
const restartPatience = 15 * time.Second

var errResend = errors.New("the request or its reply may have been lost")

func (r *remote) local() bool { return false }
func (r *remote) close()      { r.end(errClosed) }

func (r *remote) call(ctx context.Context, op string, body []byte) ([]byte, error) {
	if len(body) > int(r.conn.MaxPayload()) {
		return nil, codec.ResourceExhausted.Errorf("the request has %d bytes, over the server's max_payload of %d", len(body), r.conn.MaxPayload())
	}
	// Subscribed before the request is sent: a sidecar that starts at any later
	// time has not seen it, and says so by arriving.
	arrivals := make(chan *nats.Msg, 1)
	sub, err := r.conn.ChanSubscribe(subjects.Arrival(r.runner), arrivals)
	if err != nil {
		return nil, r.unreachable(err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	changes := r.conn.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer r.conn.RemoveStatusListener(changes)

	for resent := false; ; resent = true {
		reply, err := r.attempt(ctx, subjects.Request(r.runner, r.caller, op), body, resent, arrivals, changes)
		switch {
		case errors.Is(err, errResend):
		case err != nil:
			return nil, err
		case reply.Header.Get(micro.ErrorCodeHeader) != "":
			return nil, local.Failure(reply.Data)
		default:
			return reply.Data, nil
		}
	}
}

// attempt sends a request once. After the first time, the sidecar's absence is
// taken for a restart, and waited out.
func (r *remote) attempt(ctx context.Context, subject string, body []byte, resent bool, arrivals <-chan *nats.Msg, changes <-chan nats.Status) (*nats.Msg, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel(nil)
	watching.Go(func() {
		for check := time.After(suspicion); ctx.Err() == nil; {
			select {
			case <-check:
				if present, _ := bus.Answers(ctx, r.conn, subjects.Presence(r.runner)); !present && !resent {
					cancel(r.absent())
				}
			case <-arrivals:
				cancel(errResend)
			case <-changes:
				cancel(errResend)
			case <-r.life.Done():
				cancel(errClosed)
			case <-ctx.Done():
			}
		}
	})
	reply, err := r.conn.RequestWithContext(ctx, subject, body)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
	case errors.Is(err, nats.ErrNoResponders) && resent:
		select {
		case <-ctx.Done():
		case <-time.After(restartPatience):
			return nil, r.absent()
		}
	case errors.Is(err, nats.ErrNoResponders):
		return nil, r.absent()
	default:
		return nil, r.unreachable(err)
	}
	return nil, context.Cause(ctx)
}

func (r *remote) absent() error {
	return codec.Unavailable.Errorf("no sidecar serves %s; start one there with `jobcar --session %s up`", r.runner, r.runner)
}

func (r *remote) unreachable(err error) error {
	return codec.Unavailable.Errorf("cannot reach %s: %v", r.runner, err)
}

func (r *remote) hold(ctx context.Context) (string, context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(r.life, func() { cancel(errClosed) })
	return codec.RandomToken(), ctx, func() {
		stop()
		cancel(nil)
	}
}

func (r *remote) handling(holder string) func() {
	done := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(codec.HolderLease / 5):
				_ = r.conn.Publish(subjects.Request(r.runner, r.caller, codec.OpHold.Name), codec.Pack(codec.HoldParams{Holder: holder}))
			}
		}
	})
	return func() {
		close(done)
		renewing.Wait()
	}
}

func (r *remote) release(holder string) {
	_, _ = r.conn.Request(subjects.Request(r.runner, r.caller, codec.OpHold.Name), codec.Pack(codec.HoldParams{Holder: holder, Release: true}), releasePatience)
}
