package delivery

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// Shipper gets the files that a result points to into JetStream, for an owner that
// cannot read the runner's disk.
type Shipper interface {
	// MayBeLarge reports whether Ship must succeed before the result is published. It is
	// called under locks, and must not block.
	MayBeLarge(jobID string) bool
	// Ship stores the files. It can be repeated.
	Ship(ctx context.Context, jobID string) error
	// Attach adds to a result the files that are small enough to travel in it.
	Attach(*codec.Result)
}

// shipment is a result that is not in its owner's queue yet, because its files are being
// stored. It would hold up the small results behind it.
type shipment struct {
	owner string
	done  chan struct{} // closed once it is in the queue
	// failure is why the last attempt failed, if one has. The outbox's lock guards it.
	failure error
}

// result returns a job's result as it is published.
func (c *OutboxConfig) result(jobID string) (codec.Result, error) {
	result, err := c.Source.Result(jobID)
	if err == nil && c.Shipper != nil {
		c.Shipper.Attach(&result)
	}
	return result, err
}

// ship has an item's files stored in the background, and then queues it.
func (o *Outbox) ship(item Item) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shipments[item.JobID] != nil {
		return
	}
	s := &shipment{owner: item.Owner, done: make(chan struct{})}
	o.shipments[item.JobID] = s
	o.workers.start(func(ctx context.Context) {
		for {
			err := o.cfg.Shipper.Ship(ctx, item.JobID)
			if ctx.Err() != nil {
				return
			}
			if err == nil {
				break
			}
			o.mu.Lock()
			s.failure = err
			o.mu.Unlock()
			o.cfg.Log.Error("cannot store a result's files; it will be tried again", "job", item.JobID, "error", err)
			select {
			case <-time.After(refusalBackoff):
			case <-ctx.Done():
			}
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.shipments, item.JobID)
		o.enqueue(item)
		close(s.done)
	})
}

// awaitShipments is the first half of Flush.
func (o *Outbox) awaitShipments(ctx context.Context, owner string) {
	var underWay []*shipment
	o.mu.Lock()
	for _, s := range o.shipments {
		if owner == "" || s.owner == owner {
			underWay = append(underWay, s)
		}
	}
	o.mu.Unlock()
	for _, s := range underWay {
		connection := o.cfg.Bus.ConnContext()
		if !o.cfg.Bus.Conn.IsConnected() {
			return
		}
		select {
		case <-s.done:
		case <-connection.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
