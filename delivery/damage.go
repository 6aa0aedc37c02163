package delivery

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
)

// A server that finds a damaged block drops it from the damage on, without a word
// to its clients, and may then use the same sequence numbers again. So an inbox
// holds the streams against what its home knows, when it opens and after each
// reconnect. It stores again what they have lost, and from then on marks every
// earlier result as one that may have been seen.

// HomeState is what a session's home knows, apart from the streams. Origin names
// the session's ledger.
type HomeState interface {
	// Owed returns the session's results that were stored, and are neither consumed nor expired.
	Owed(origin string) ([]Item, error)
	// Result returns a NotFound error for a job that has been erased.
	Result(jobID string) (codec.Result, error)
	// WasConsumed reports whether the session is known to have taken the result.
	WasConsumed(jobID string) bool
	// Records returns a number of records that the ledger has had, or 0.
	Records(origin string) uint64
	// NoteRecords sets that number.
	NoteRecords(origin string, count uint64)
	// Damaged keeps a report for the user.
	Damaged(report string)
}

var errLedgerDamaged = codec.Unavailable.Errorf("the NATS server has come back without the end of the session's ledger")

const ledgerReport = "the ledger had lost records; results that may have been seen are marked as redelivered"

// mend reads the streams from their start, and makes up for what they have lost.
func (in *Inbox) mend(ctx context.Context) error {
	in.tidying.Lock()
	defer in.tidying.Unlock()
	// Listed before the streams are read, so that none was published in between.
	owed, err := in.cfg.HomeState.Owed(in.origin)
	if err != nil {
		return err
	}
	gone, err := in.rescan(ctx)
	if err != nil {
		return err
	}
	var lost []Item
	var unmarked []string
	err = in.change(ctx, func() (events []event, _ error) {
		unmarked = in.consumedWithoutMark()
		lost = slices.DeleteFunc(slices.Clone(owed), func(item Item) bool { return in.book.accountsFor(item.JobID, gone) })
		if len(lost)+len(unmarked) > 0 {
			events = append(events, event{Kind: damaged})
		}
		for jobs := range slices.Chunk(unmarked, codec.MaxBatchResults) {
			events = append(events, event{Kind: acked, Jobs: jobs})
		}
		return events, nil
	})
	if err != nil {
		return err
	}
	if len(unmarked) > 0 {
		in.cfg.HomeState.Damaged(ledgerReport)
	}
	if len(lost) > 0 {
		in.cfg.HomeState.Damaged(fmt.Sprintf("the streams had lost %d unconsumed results or dead letters; they were stored again from this home", len(lost)))
	}
	return in.restore(ctx, lost)
}

// rescan is catchUp from the start. It returns the subjects of the messages that
// the inbox had received, and that are no longer in the streams.
func (in *Inbox) rescan(ctx context.Context) (gone map[string]bool, err error) {
	gone = map[string]bool{}
	in.mu.Lock()
	in.scanned = 0
	in.scannedLetters = 0
	if !in.cfg.Bus.Clustered { // where a read can be behind; see doubt.go
		for _, p := range in.book.pending {
			gone[p.subject] = true
		}
		for _, l := range in.book.letters {
			gone[l.copies[0].Subject] = true
		}
	}
	in.mu.Unlock()
	if err := in.scan(ctx, func(m *bus.Stored) { delete(gone, m.Subject) }); err != nil {
		return nil, err
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.book.noteGone(gone)
	return gone, nil
}

// noteGone drops the letters on those subjects. A result there stays pending, so that
// its batch stays whole, but any other copy now replaces it.
func (b *book) noteGone(subjects map[string]bool) {
	for _, l := range b.letters {
		if subjects[l.copies[0].Subject] {
			b.dropLetter(letter{id: l.id, copies: l.copies[:1]})
		}
	}
	for _, p := range slices.Collect(maps.Values(b.pending)) {
		if subjects[p.subject] {
			replaceable := *p
			replaceable.seq = 0
			b.drop(p)
			b.receive(replaceable)
		}
	}
}

// accountsFor reports whether a result is consumed, or has a copy in the streams.
func (b *book) accountsFor(jobID string, gone map[string]bool) bool {
	_, dead := b.letters[jobID]
	p := b.pending[jobID]
	return dead || p != nil && !gone[p.subject] || b.Consumed.has(jobID)
}

// consumedWithoutMark returns the results that only the home knows to be consumed.
// The caller holds the lock.
func (in *Inbox) consumedWithoutMark() []string {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(in.book.pending)), maps.Keys(in.book.letters))
	return slices.DeleteFunc(ids, func(id string) bool { return in.book.Consumed.has(id) || !in.cfg.HomeState.WasConsumed(id) })
}

// restore publishes results again, from the home's copy of each.
func (in *Inbox) restore(ctx context.Context, lost []Item) error {
	byEpoch := map[uint64][]string{}
	for _, item := range lost {
		byEpoch[item.Epoch] = append(byEpoch[item.Epoch], item.JobID)
	}
	for epoch, ids := range byEpoch {
		for some := range slices.Chunk(ids, codec.MaxBatchResults) {
			var results []codec.Result
			for _, id := range some {
				r, err := in.cfg.HomeState.Result(id)
				if err == nil {
					results = append(results, r)
				} else if !codec.NotFound.Is(err) {
					return err
				}
			}
			if err := in.republish(ctx, epoch, results); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayHaveBeenSeen reports whether the ledger may have lost an offer of p.
func (s *state) mayHaveBeenSeen(p *pending) bool {
	return s.DamagedAt != 0 && min(p.finishedAt, p.publishedAt) <= s.DamagedAt
}
