package keeper

import (
	"context"
	"fmt"
	"sync"

	"github.com/jobcar/jobcar/codec"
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
}

// Attach connects to the keeper of slot, which it starts if need be.
func Attach(ctx context.Context, slot service.Slot, revival *Revival) (link *Link, err error) {
	err = service.Persist(ctx, func() error {
		conn, err := service.Launch{Slot: slot}.Ensure(ctx)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		link = &Link{conn: wire.New(conn)}
		if err = link.greet(revival); err != nil {
			link.Close()
		}
		return err
	})
	return link, err
}

func (l *Link) greet(revival *Revival) error {
	_ = l.conn.Send(wire.Frame{Kind: kindAttach, Body: codec.Pack(attach{version, revival})})
	frame, err := l.conn.Receive()
	if err != nil {
		return fmt.Errorf("the keeper %w (%w)", service.ErrDied, err)
	}
	return codec.UnpackVersioned("the running keeper", version, frame.Body, &l.Snapshot)
}

// Listen passes on what the keeper says, until the link ends.
func (l *Link) Listen(onReport func(Report), onOutput func(jobID string)) error {
	for {
		frame, err := l.conn.Receive()
		if err != nil {
			return err
		}
		if frame.Kind == kindOutput {
			onOutput(string(frame.Body))
			continue
		}
		var report Report
		if err := codec.Unpack(frame.Body, &report); err != nil {
			return err
		}
		onReport(report)
	}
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

// Part tells the keeper that the link is about to end on purpose.
func (l *Link) Part(how Parting) { l.send(order{Parting: how}) }

// Close ends the link.
func (l *Link) Close() { _ = l.conn.Close() }

func (l *Link) send(o order) {
	l.mu.Lock()
	o.Collected, l.collected = l.collected, nil
	l.mu.Unlock()
	_ = l.conn.Send(wire.Frame{Kind: kindOrder, Body: codec.Pack(o)})
}
