package client

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// OverNATS returns a client that calls the sidecar of runner as the session
// caller. Give the same name twice to act as that session, with its inbox. Jobs
// get the runner's workspace and a minimal environment. Close leaves conn open.
//
// On a fleet, give conn the option nats.CustomInboxPrefix(subjects.ReplyPrefix(caller)).
func OverNATS(conn *nats.Conn, runner, caller string) (*Client, error) {
	err := subjects.CheckName(runner)
	if err == nil && caller != subjects.Operator {
		err = cmp.Or(subjects.CheckName(subjects.Name(caller)), subjects.CheckName(subjects.Host(caller)))
	}
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("%v", err)
	}
	r := &natsTransport{conn: conn, runner: runner, caller: caller}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	return &Client{r}, nil
}

// natsTransport is the transport over request subjects. NATS does not tell of a
// client's death, so here a holder's presence is a lease.
type natsTransport struct {
	conn           *nats.Conn
	runner, caller string
	ctx            context.Context
	cancel         context.CancelCauseFunc
}

// While a reply is overdue, the sidecar is asked whether it is serving the request: first
// after firstProbe, and then at doubling intervals. That is needed because a wildcard
// subscriber keeps NATS from answering "no responders", and a cluster can lose a message
// while both ends stay connected.
const (
	firstProbe       = 400 * time.Millisecond
	maxProbeInterval = 10 * time.Second
)

// restartTimeout is how long a sidecar that was there has to come back.
const restartTimeout = 15 * time.Second

func (r *natsTransport) local() bool { return false }
func (r *natsTransport) close()      { r.cancel(errClosed) }

func (r *natsTransport) message(op string, body []byte) *nats.Msg {
	m := &nats.Msg{Subject: subjects.Request(r.runner, subjects.Host(r.caller), op), Reply: bus.NewInbox(r.conn), Data: body}
	m.Header = nats.Header{subjects.ResendHeader: {"true"}, subjects.PiecesHeader: {"true"}}
	if name := subjects.Name(r.caller); name != r.caller {
		m.Header.Set(subjects.ForHeader, name)
	}
	return m
}

// call sends a request again whenever it may have been lost. The sidecar knows
// one that it is still serving by its reply subject.
func (r *natsTransport) call(ctx context.Context, op string, body []byte) ([]byte, error) {
	if len(body) > bus.MaxBody(r.conn) {
		return nil, codec.ResourceExhausted.Errorf("the request has %d bytes, and the server's max_payload leaves room for %d", len(body), bus.MaxBody(r.conn))
	}
	request := r.message(op, body)
	// Subscribed before the request is sent: a sidecar that starts at any later
	// time has not seen the request, and its announcement is the cue to send it again.
	replies := make(chan *nats.Msg, 4)
	arrivals := make(chan *nats.Msg, 1)
	var joiner bus.Joiner
	replySub, err := r.conn.Subscribe(request.Reply, func(m *nats.Msg) {
		if whole := joiner.Add(m); whole != nil && len(replies) < cap(replies) {
			replies <- whole
		}
	})
	if err != nil {
		return nil, r.unreachable(err)
	}
	defer func() { _ = replySub.Unsubscribe() }()
	arrivalSub, err := r.conn.ChanSubscribe(subjects.Arrival(r.runner), arrivals)
	if err != nil {
		return nil, r.unreachable(err)
	}
	defer func() { _ = arrivalSub.Unsubscribe() }()
	changes := r.conn.StatusChanged(nats.CONNECTED, nats.CLOSED)
	defer r.conn.RemoveStatusListener(changes)
	var seen time.Time // when the sidecar was last known to be there
	// A job is sent only to a sidecar that answers. One that is only stalled would start
	// the job later, after its caller had been told that it failed.
	if op == protocol.OpSubmit.Name {
		present, err := r.serving(ctx, request.Reply)
		if err != nil && !errors.Is(err, nats.ErrNoResponders) {
			return nil, r.unreachable(err)
		}
		if present == nil {
			return nil, r.absent()
		}
		seen = time.Now()
	}
	connected := r.conn.IsConnected()
	if err := r.conn.PublishMsg(request); err != nil {
		return nil, r.unreachable(err)
	}
	for silence := firstProbe; ; {
		var serving *protocol.ServingReply
		select {
		case reply := <-replies:
			if reply.Header.Get(micro.ErrorCodeHeader) != "" {
				return nil, local.DecodeError(reply.Data)
			}
			if len(reply.Data) > 0 { // else it is "no responders"
				return reply.Data, nil
			}
		case <-arrivals:
			serving = &protocol.ServingReply{}
		case <-changes:
			serving = &protocol.ServingReply{}
		case <-time.After(silence):
			var probeErr error
			serving, probeErr = r.serving(ctx, request.Reply)
			if errors.Is(probeErr, nats.ErrNoResponders) {
				seen = cmp.Or(seen, time.Now()) // the request did not bounce, so it was taken by one that has died since
			} else if probeErr != nil && (connected || !seen.IsZero()) {
				seen = time.Now() // an outage at this end says nothing of the other
			}
			silence = min(2*silence, maxProbeInterval)
			// The reply may have come first, and still be with its handler.
			if waiting, _, _ := replySub.Pending(); waiting > 0 {
				continue
			}
		case <-r.ctx.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		switch {
		case len(replies)+len(arrivals)+len(changes) > 0 || ctx.Err() != nil: // look at that first
		case r.conn.IsClosed():
			return nil, r.unreachable(nats.ErrConnectionClosed)
		case serving == nil && seen.IsZero():
			return nil, r.absent()
		case serving == nil && time.Since(seen) > restartTimeout:
			return nil, codec.Unavailable.Errorf("%s has stopped answering, and may yet act on this request; a start is safe to repeat only with its request_id", r.runner)
		case serving != nil:
			seen = time.Now()
			if !serving.Serving {
				request.Data = bodyForRetry(ctx, body)
				_ = r.conn.PublishMsg(request) // else the next question finds it missing
			}
		}
	}
}

// serving returns nil if the sidecar does not answer, with errors as from
// bus.Probe. The question follows the request through the same subscription,
// so it cannot overtake it.
func (r *natsTransport) serving(ctx context.Context, replySubject string) (*protocol.ServingReply, error) {
	answer, err := bus.Probe(ctx, r.conn, subjects.Request(r.runner, subjects.Host(r.caller), protocol.OpServing.Name), marshal.Pack(protocol.ServingParams{Reply: replySubject}))
	if answer == nil {
		return nil, err
	}
	var reply protocol.ServingReply
	_ = marshal.Unpack(answer.Data, &reply) // an error is also a sign of life
	return &reply, nil
}

func (r *natsTransport) absent() error {
	up := "up"
	if host := subjects.Host(r.caller); host != r.runner && r.caller != subjects.Operator {
		up += " --allow " + host
	}
	return codec.Unavailable.Errorf("no sidecar serves %s; start one there with `jobcar --session %s %s`", r.runner, r.runner, up)
}

func (r *natsTransport) unreachable(err error) error {
	return codec.Unavailable.Errorf("cannot reach %s: %v", r.runner, err)
}

func (r *natsTransport) hold(ctx context.Context) (string, context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(r.ctx, func() { cancel(errClosed) })
	return ids.RandomToken(), ctx, func() {
		stop()
		cancel(nil)
	}
}

func (r *natsTransport) handling(holder string) func() {
	done := make(chan struct{})
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(protocol.HolderLease / 5):
				_ = r.conn.PublishMsg(r.message(protocol.OpHold.Name, marshal.Pack(protocol.HoldParams{Holder: holder})))
			}
		}
	})
	return func() {
		close(done)
		renewing.Wait()
	}
}

func (r *natsTransport) release(holder string) {
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	_, _ = bus.Request(ctx, r.conn, r.message(protocol.OpHold.Name, marshal.Pack(protocol.HoldParams{Holder: holder, Release: true})))
}
