package sidecar

import (
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// eventLag lets events share a write. They are for watching only, and should not
// wake the broker in the middle of a result's way.
const eventLag = 20 * time.Millisecond

// events announces job changes on the bus.
type events struct {
	conn    *nats.Conn
	mu      sync.Mutex
	changes []store.Record
	timer   *time.Timer
	sending sync.Mutex
}

func (e *events) add(rec store.Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.changes = append(e.changes, rec); len(e.changes) == 1 {
		e.timer = time.AfterFunc(eventLag, e.send)
	}
}

func (e *events) send() {
	e.sending.Lock()
	defer e.sending.Unlock()
	e.mu.Lock()
	changes := e.changes
	if e.changes = nil; e.timer != nil {
		e.timer.Stop()
	}
	e.mu.Unlock()
	for _, rec := range changes {
		_ = e.conn.Publish(subjects.Event(rec.Owner, rec.ID, string(rec.Status)), codec.Pack(rec.Job()))
	}
}
