package sidecar

import (
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// eventLag lets events share a write. They are for watching only, and should not
// wake the broker in the middle of a result's way.
const eventLag = 20 * time.Millisecond

// events announces job changes: on the bus, to owners elsewhere, and in the log.
type events struct {
	conn    *nats.Conn
	sidecar string
	log     *slog.Logger // nil unless log_level asks for these lines
	tally   tally
	mu      sync.Mutex
	changes []*store.Record
	timer   *time.Timer
	sending sync.Mutex
}

func (e *events) add(rec store.Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.changes = append(e.changes, &rec)
	if len(e.changes) == 1 {
		e.timer = time.AfterFunc(eventLag, e.send)
	}
}

func (e *events) send() {
	e.sending.Lock()
	defer e.sending.Unlock()
	e.mu.Lock()
	changes := e.changes
	e.changes = nil
	if e.timer != nil {
		e.timer.Stop()
	}
	e.mu.Unlock()
	for _, rec := range changes {
		job := marshal.Pack(rec.Job())
		_ = e.conn.Publish(subjects.Event(rec.Owner, rec.ID, string(rec.Status), e.sidecar), job)
		// A job's end comes with its result.
		if host := subjects.Host(rec.Owner); host != e.sidecar && !ids.IsJob(host) && (!rec.Status.Ended() || rec.Daemon != nil) {
			_ = e.conn.Publish(subjects.JobUpdate(host, e.sidecar), job)
		}
		e.tally.count(*rec)
		if e.log != nil {
			e.log.Info("job "+string(rec.Status), "job", rec.ID, "owner", rec.Owner, "epoch", rec.Epoch, "cause", codec.OrZero(rec.Outcome).Cause, "traceparent", rec.Trace)
		}
	}
}
