package session

import (
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// inboxHooks is the delivery.Hooks of one session. It keeps the job records, and the
// session's yield, in step with its inbox.
type inboxHooks struct {
	manager *Manager
	session *Session
}

func (h inboxHooks) Arrived(result codec.Result) bool {
	return !h.manager.refuses(h.session.Name, &result) && h.manager.cfg.Arrivals.RecordResult(h.session.Name, result)
}

func (h inboxHooks) Delivering() { h.session.Yields.supersede() }

func (h inboxHooks) Kept(jobID string, dead bool) { h.manager.cfg.Expiry.Kept(jobID, dead) }

// Consumed starts the jobs' retention, here and on their runner.
func (h inboxHooks) Consumed(runner string, jobIDs []string) {
	cfg := &h.manager.cfg
	for _, id := range jobIDs {
		if !cfg.Expiry.Consumed(id) { // a new sidecar hears again of those still in the stream
			cfg.Expiry.MarkConsumed(id, h.session.Name)
			h.manager.consumed.Add(1)
		}
	}
	if runner == cfg.Registry.Name() || subjects.CheckName(runner) != nil {
		return
	}
	subject := subjects.Consumed(runner, cfg.Registry.Address(h.session.Name))
	for some := range slices.Chunk(jobIDs, codec.MaxBatchResults) { // that many fit the smallest message
		_ = cfg.Bus.Conn.Publish(subject, marshal.Pack(some)) // if this is lost, they are only kept longer
	}
}
