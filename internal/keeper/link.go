package keeper

import (
	"context"
	"fmt"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/watch"
	"github.com/jobcar/jobcar/internal/wire"
)

// Link is a sidecar's connection to its keeper. Most of its methods return no
// error: a request that cannot be sent means that the keeper has gone, and Listen
// reports that.
type Link struct {
	Snapshot
	conn      *wire.Conn
	closed    chan struct{}
	closeOnce sync.Once

	mu        sync.Mutex // never held with another lock
	collected []string   // job ids to send with the next request
	lastCall  uint64
	waiting   map[uint64]chan inputReply // by call number
}

// Attach connects to the keeper in slot, and first starts it if need be. The
// keeper uses restart, which may be nil, to restart this sidecar after it has gone.
func Attach(ctx context.Context, slot service.Slot, restart *RestartSpec) (link *Link, err error) {
	err = service.RetryConnect(ctx, func() error {
		conn, err := service.Launch{Slot: slot}.Ensure(ctx)
		if err != nil {
			return err
		}
		link = &Link{conn: wire.New(conn), waiting: map[uint64]chan inputReply{}, closed: make(chan struct{})}
		stop := context.AfterFunc(ctx, link.Close)
		defer stop()
		if err = link.handshake(restart); err != nil {
			link.Close()
		}
		return err
	})
	return link, err
}

func (l *Link) handshake(restart *RestartSpec) error {
	_ = l.conn.Send(wire.Frame{Kind: kindAttach, Body: marshal.Pack(attachRequest{version, restart})}) // Receive reports a failure
	frame, err := l.conn.Receive()
	if err != nil {
		return fmt.Errorf("the keeper %w (%w)", service.ErrDied, err)
	}
	return marshal.UnpackVersioned("the running keeper", version, frame.Body, &l.Snapshot)
}

// Listen reads from the keeper until the link ends. It calls onReport when a
// job's state changes, and onOutput in answer to Watch. Input needs it to be running.
func (l *Link) Listen(onReport func(Report), onOutput func(jobID string)) error {
	for {
		frame, err := l.conn.Receive()
		if err != nil {
			return err
		}
		switch frame.Kind {
		case kindOutput:
			onOutput(string(frame.Body))
		case kindInputReply:
			if err := l.deliverReply(frame); err != nil {
				return err
			}
		default:
			var report Report
			if err := marshal.Unpack(frame.Body, &report); err != nil {
				return err
			}
			onReport(report)
		}
	}
}

// deliverReply passes a reply to the call that waits for it.
func (l *Link) deliverReply(frame wire.Frame) error {
	var reply inputReply
	if err := marshal.Unpack(frame.Body, &reply); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if waiting := l.waiting[frame.Call]; waiting != nil {
		waiting <- reply
		delete(l.waiting, frame.Call)
	}
	return nil
}

// Input sends input to a job, and returns the size of the job's output just before it.
func (l *Link) Input(ctx context.Context, in Input) (offset int64, err error) {
	return l.call(ctx, request{Input: &in})
}

// SetWatch replaces a job's watch, and returns once that is done. Check Watches first.
func (l *Link) SetWatch(ctx context.Context, jobID string, spec watch.Spec) error {
	_, err := l.call(ctx, request{SetWatch: &watchOrder{ID: jobID, Spec: spec}})
	return err
}

// MaskTranscript returns once the masked copy of a job's transcript is up to date. Check Masks first.
func (l *Link) MaskTranscript(ctx context.Context, jobID string) error {
	_, err := l.call(ctx, request{MaskTranscript: jobID})
	return err
}

// EventsStored lets the keeper forget a job's watch events, up to the given one.
func (l *Link) EventsStored(jobID, eventID string) {
	l.send(request{Stored: jobID, StoredEvent: eventID})
}

// call sends a request that has a reply, and waits for that.
func (l *Link) call(ctx context.Context, r request) (offset int64, err error) {
	replies := make(chan inputReply, 1)
	l.mu.Lock()
	l.lastCall++
	r.Call = l.lastCall
	l.waiting[r.Call] = replies
	l.mu.Unlock()
	l.send(r)
	if r.Input != nil {
		fault.At(fault.InputSent)
	}
	select {
	case reply := <-replies:
		if reply.Error != nil {
			return 0, reply.Error
		}
		return reply.Offset, nil
	case <-l.closed:
		return 0, codec.Unavailable.Errorf("its keeper has gone")
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Spawn starts a job.
func (l *Link) Spawn(s Spawn) { l.send(request{Spawn: &s}) }

// Restart restarts a daemon, unless the start with this number or a higher one
// has been requested already. If argv is not empty, it replaces the daemon's.
func (l *Link) Restart(id string, number int64, argv []string) {
	l.send(request{Restart: id, Number: number, Argv: argv})
}

// Stop ends all of a job's processes.
func (l *Link) Stop(jobID string) { l.send(request{Stop: jobID}) }

// Watch asks for one call of Listen's onOutput, once the job has written more than past bytes.
func (l *Link) Watch(jobID string, past int64) { l.send(request{Watch: jobID, Past: past}) }

// Collect lets the keeper forget a job whose exit the sidecar has stored. The
// keeper is told along with the next request.
func (l *Link) Collect(jobID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collected = append(l.collected, jobID)
}

// AwaitCollected returns once the keeper has erased the jobs that were passed to
// Collect, or has gone, or ctx has ended.
func (l *Link) AwaitCollected(ctx context.Context) {
	// An input has a reply, from any keeper. This one names no job, so it does nothing.
	_, _ = l.Input(ctx, Input{})
}

// SetCloseMode tells the keeper that the link is about to be closed on purpose.
func (l *Link) SetCloseMode(mode CloseMode) { l.send(request{CloseMode: mode}) }

// Close ends the link.
func (l *Link) Close() {
	_ = l.conn.Close()
	l.closeOnce.Do(func() { close(l.closed) })
}

func (l *Link) send(r request) {
	l.mu.Lock()
	r.Collected = l.collected
	l.collected = nil
	l.mu.Unlock()
	_ = l.conn.Send(wire.Frame{Kind: kindRequest, Body: marshal.Pack(r)})
}
