package delivery

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
)

// HomeState is what a session's home directory knows of its results. It is
// independent of the streams, so it shows when they have lost data. An origin
// identifies one ledger; see Inbox.Origin.
type HomeState interface {
	// Owed returns the session's results that were stored, and are neither consumed nor expired.
	Owed(origin string) ([]Item, error)
	// Result returns a job's result, or a NotFound error if the job has been erased.
	Result(jobID string) (codec.Result, error)
	// WasConsumed reports whether the session is known to have consumed the result.
	WasConsumed(jobID string) bool
	// Records returns how many records the ledger has had at least, or 0 if that is unknown.
	Records(origin string) uint64
	// NoteRecords sets the number that Records returns.
	NoteRecords(origin string, count uint64)
	// Damaged keeps a report of lost data for the user.
	Damaged(report string)
}

var errLedgerDamaged = codec.Unavailable.Errorf("the NATS server has come back without the end of the session's ledger")

const ledgerDamageReport = "the ledger had lost records; results that may have been seen are marked as redelivered"

// repairer makes up for data that the streams have lost.
//
// A server that finds a damaged block drops the rest of that block without telling
// its clients, and may then use the same sequence numbers again. So when an inbox
// opens, and after each reconnect, the repairer compares the streams with the
// HomeState. It publishes the missing results again. The record of an offer may be
// missing too, so every result from before the damage is marked as redelivered.
type repairer struct {
	*shared
	writer     *ledgerWriter
	receiver   *receiver
	reconciler *reconciler
}

// repair runs as a task of the reconciler, because a result that was being moved
// between the streams could otherwise look lost.
func (r *repairer) repair(ctx context.Context) error {
	return r.reconciler.do(ctx, func(ctx context.Context) error {
		missing, err := r.findDamage(ctx)
		if err != nil {
			return err
		}
		return r.restore(ctx, missing)
	})
}

// findDamage reads the streams from their start, records any damage in the ledger,
// and returns the results that must be published again.
func (r *repairer) findDamage(ctx context.Context) (missing []Item, err error) {
	// List them before the scan. One that was published after it would look lost.
	owed, err := r.cfg.HomeState.Owed(r.writer.origin)
	if err != nil {
		return nil, err
	}
	lostSubjects, err := r.receiver.rescan(ctx)
	if err != nil {
		return nil, err
	}
	var lostAcks []string
	err = r.writer.commit(ctx, func() ([]event, error) {
		lostAcks = r.lostAcks()
		setAside := r.receiver.undecidedJobs()
		missing = slices.DeleteFunc(slices.Clone(owed), func(item Item) bool {
			return setAside[item.JobID] || r.index.accountsFor(item.JobID, lostSubjects)
		})
		if len(missing) == 0 && len(lostAcks) == 0 {
			return nil, nil
		}
		events := []event{{Kind: eventDamaged}}
		for jobs := range slices.Chunk(lostAcks, codec.MaxBatchResults) {
			events = append(events, event{Kind: eventAcked, Jobs: jobs})
		}
		return events, nil
	})
	if err != nil {
		return nil, err
	}
	if len(lostAcks) > 0 {
		r.cfg.HomeState.Damaged(ledgerDamageReport)
	}
	if len(missing) > 0 {
		r.cfg.HomeState.Damaged(fmt.Sprintf("the streams had lost %d unconsumed results or dead letters; they were stored again from this home", len(missing)))
	}
	return missing, nil
}

// lostAcks returns the jobs that the home knows to be consumed, and the ledger does
// not. It needs the inbox lock.
func (r *repairer) lostAcks() []string {
	jobIDs := slices.Collect(maps.Keys(r.index.pending))
	jobIDs = slices.AppendSeq(jobIDs, maps.Keys(r.index.deadLetters))
	return slices.DeleteFunc(jobIDs, func(id string) bool { return r.index.Consumed.has(id) || !r.cfg.HomeState.WasConsumed(id) })
}

// restore publishes results again, from the home's copies.
func (r *repairer) restore(ctx context.Context, missing []Item) error {
	byEpoch := map[uint64][]string{}
	for _, item := range missing {
		byEpoch[item.Epoch] = append(byEpoch[item.Epoch], item.JobID)
	}
	for epoch, jobIDs := range byEpoch {
		for chunk := range slices.Chunk(jobIDs, codec.MaxBatchResults) {
			var results []codec.Result
			for _, id := range chunk {
				result, err := r.cfg.HomeState.Result(id)
				if err == nil {
					results = append(results, result)
				} else if !codec.NotFound.Is(err) {
					return err
				}
			}
			if err := r.reconciler.republish(ctx, epoch, results); err != nil {
				return err
			}
		}
	}
	return nil
}
