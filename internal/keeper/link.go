package keeper

import (
	"context"
	"fmt"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/wire"
)

// Link is a sidecar's connection to its keeper. Orders return no error: one
// that cannot be sent means that the keeper is gone, which Listen reports.
type Link struct {
	Snapshot
	conn *wire.Conn

	mu        sync.Mutex
	collected []string
	calls     uint64
	answers   map[uint64]chan answer
	closed    chan struct{}
	closing   sync.Once
}

// Attach connects to the keeper of slot, which it starts if need be.
func Attach(ctx context.Context, slot service.Slot, revival *RestartSpec) (link *Link, err error) {
	err = service.RetryConnect(ctx, func() error {
		conn, err := service.Launch{Slot: slot}.Ensure(ctx)
		if err != nil {
			return err
		}
		link = &Link{conn: wire.New(conn), answers: map[uint64]chan answer{}, closed: make(chan struct{})}
		defer context.AfterFunc(ctx, link.Close)()
		if err = link.greet(revival); err != nil {
			link.Close()
		}
		return err
	})
	return link, err
}

func (l *Link) greet(revival *RestartSpec) error {
	_ = l.conn.Send(wire.Frame{Kind: kindAttach, Body: marshal.Pack(attach{version, revival})})
	frame, err := l.conn.Receive()
	if err != nil {
		return fmt.Errorf("the keeper %w (%w)", service.ErrDied, err)
	}
	return marshal.UnpackVersioned("the running keeper", version, frame.Body, &l.Snapshot)
}

// Listen passes on what the keeper says, until the link ends.
func (l *Link) Listen(onReport func(Report), onOutput func(jobID string)) error {
	for {
		frame, err := l.conn.Receive()
		if err != nil {
			return err
		}
		switch frame.Kind {
		case kindOutput:
			onOutput(string(frame.Body))
		case kindAnswer:
			err = l.pass(frame)
		default:
			var report Report
			if err = marshal.Unpack(frame.Body, &report); err == nil {
				onReport(report)
			}
		}
		if err != nil {
			return err
		}
	}
}

func (l *Link) pass(frame wire.Frame) error {
	var a answer
	err := marshal.Unpack(frame.Body, &a)
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiting := l.answers[frame.Call]; waiting != nil && err == nil {
		waiting <- a
		delete(l.answers, frame.Call)
	}
	return err
}

// Input writes to a job, and returns the size of its output before that.
func (l *Link) Input(ctx context.Context, in Input) (offset int64, err error) {
	answered := make(chan answer, 1)
	l.mu.Lock()
	l.calls++
	call := l.calls
	l.answers[call] = answered
	l.mu.Unlock()
	l.send(order{Input: &in, Call: call})
	fault.At(fault.InputSent) // the point after an order that must not be carried out twice
	select {
	case a := <-answered:
		if a.Error != nil {
			return 0, a.Error
		}
		return a.Offset, nil
	case <-l.closed:
		return 0, codec.Unavailable.Errorf("its keeper has gone")
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Restart asks for the start of a daemon that has the given number.
func (l *Link) Restart(id string, asked int64, argv []string) {
	l.send(order{Restart: id, Asked: asked, Argv: argv})
}

// Spawn starts a job.
func (l *Link) Spawn(s Spawn) { l.send(order{Spawn: &s}) }

// Stop ends a job's whole tree.
func (l *Link) Stop(jobID string) { l.send(order{Stop: jobID}) }

// Watch asks to hear once when the job has written more than past bytes.
func (l *Link) Watch(jobID string, past int64) { l.send(order{Watch: jobID, Past: past}) }

// Collect says that the job's end is recorded. It rides on the next order.
func (l *Link) Collect(jobID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collected = append(l.collected, jobID)
}

// SetCloseMode tells the keeper that the link is about to end on purpose.
func (l *Link) SetCloseMode(how CloseMode) { l.send(order{Parting: how}) }

// Close ends the link.
func (l *Link) Close() {
	_ = l.conn.Close()
	l.closing.Do(func() { close(l.closed) })
}

func (l *Link) send(o order) {
	l.mu.Lock()
	o.Collected = l.collected
	l.collected = nil
	l.mu.Unlock()
	_ = l.conn.Send(wire.Frame{Kind: kindOrder, Body: marshal.Pack(o)})
}
