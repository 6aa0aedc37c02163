package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// storeRecord stores a record. If the stream is full it trims the ledgers, and if that does
// not help it waits for room, unless the session is only being opened.
func (l *ledger) storeRecord(ctx context.Context, w bus.Write) (uint64, error) {
	w.FailIfFull = true
	seq, err := l.bus.Store(ctx, w)
	if !errors.Is(err, bus.ErrFull) {
		return seq, err
	}
	if !l.bus.Permissions.Isolated { // where no session may purge
		const trimTimeout = 10 * time.Second
		trimming, cancel := context.WithTimeout(ctx, trimTimeout)
		_ = l.trim(trimming) // the write below reports what matters
		cancel()
	}
	w.FailIfFull = !l.acquired
	return l.bus.Store(ctx, w)
}

// trim removes, from the ledger of every session, the records that its checkpoint covers.
// No state is lost. What is lost is history, and the entries by which a session that
// moves finds its remote jobs, so this is done only when the stream is full.
func (l *ledger) trim(ctx context.Context) error {
	return errors.Join(l.checkpointStored(ctx), l.bus.Scan(ctx, subjects.CheckpointStream, subjects.Checkpoint(subjects.Any, subjects.Any), 0,
		func(m *bus.Stored) error {
			var saved checkpoint
			err := marshal.UnpackVersioned(m.Subject, ledgerVersion, m.Data, &saved)
			if err == nil && saved.Seq > 1 { // a floor of 1 would purge everything
				// The record at saved.Seq stays, since the next append is compared with it.
				return l.bus.Purge(ctx, subjects.LedgerStream, subjects.Ledger(subjects.SessionOf(m.Subject)), saved.Seq)
			}
			return nil
		}))
}

// checkpointStored saves a checkpoint of what is in the stream. The inbox's own state
// cannot be used, because it has events that are still to be stored.
func (l *ledger) checkpointStored(ctx context.Context) error {
	stored := &ledger{bus: l.bus, owner: l.owner}
	s, err := stored.load(ctx)
	if err != nil || stored.checkpointSubject == "" || stored.hasGap {
		return err
	}
	var keep time.Duration
	if subjects.Host(l.owner) != l.owner { // see ledgerWriter.store
		keep = l.retention
	}
	saved := checkpoint{Version: ledgerVersion, Seq: stored.lastSeq, Records: stored.records, State: marshal.Pack(s)}
	return stored.replace(ctx, subjects.CheckpointStream, bus.Write{Subject: stored.checkpointSubject, Keep: keep, Body: marshal.Pack(saved)})
}
