package delivery

import (
	"context"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// DiscardAttempt drops the events and messages of a job's lost attempt that have not been offered.
func (in *Inbox) DiscardAttempt(ctx context.Context, jobID string, attempt int) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return in.writer.commitScoped(ctx, func() (events []event, _ waitScope, _ error) {
		var unoffered []string
		for id, p := range in.index.pending {
			if p.attempt == attempt && p.isSentBy(jobID) && in.index.offerOf[id] == nil && !in.index.Consumed.has(id) {
				unoffered = append(unoffered, id)
			}
		}
		if len(unoffered) == 0 {
			return nil, waitForNothing, nil
		}
		for chunk := range slices.Chunk(unoffered, codec.MaxBatchResults) {
			events = append(events, event{Kind: eventAcked, Jobs: chunk})
		}
		return events, waitForAll, nil
	})
}

// isSentBy reports whether p is an event or a message of that job.
func (p *pending) isSentBy(jobID string) bool {
	return p.origin != nil && p.origin.JobID == jobID || p.sender != nil && p.sender.From == jobID
}

// GivenUp asks an owner which of these attempts, by job id, it has called lost. An owner that
// does not answer names none.
func (o *Outbox) GivenUp(ctx context.Context, owner string, attempts map[string]int) []string {
	if o.cfg.Local(owner) != nil || !o.cfg.Bus.Conn.IsConnected() {
		return nil
	}
	answer, _ := PingSession(ctx, o.cfg.Bus, o.cfg.address(owner), Ping{Attempts: attempts})
	return slices.DeleteFunc(codec.OrZero(answer).GivenUp, func(jobID string) bool {
		_, asked := attempts[jobID]
		return !asked
	})
}
