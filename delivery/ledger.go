package delivery

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// The versions of the messages that this package stores.
const (
	// ledgerVersion is that of records and checkpoints. Version 1 has no groups and no rejections.
	ledgerVersion = 2
	// formatVersion is that of all the others.
	formatVersion = 1
)

// LedgerRetention returns how long ledger records and consumed ids are kept. They
// must outlive every copy of a result, even one from a runner with other settings.
func LedgerRetention(deadRetention time.Duration) time.Duration {
	return 2 * max(deadRetention, 7*24*time.Hour)
}

// record is one message of a ledger. It holds the events that were written together.
type record struct {
	Version int     `json:"v"`
	Nonce   string  `json:"nonce"`       // lets a writer recognize its own record
	Number  uint64  `json:"n,omitempty"` // counts from 1 in each ledger, so that a lost record shows
	Events  []event `json:"events"`
}

// checkpoint is a stored state, which saves reading the ledger from its start.
type checkpoint struct {
	Version int    `json:"v"`
	Seq     uint64 `json:"seq"`         // the stream sequence of the last record that it includes
	Records uint64 `json:"n,omitempty"` // that record's number
	State   []byte `json:"state"`
}

// ledger reads and appends to one session's log. It is not safe for concurrent use.
type ledger struct {
	bus       *bus.Bus
	owner     string
	retention time.Duration

	lastSeq           uint64 // the stream sequence of the last record
	records           uint64 // the number of the last record
	checkpointSubject string // empty until there is a checkpoint
	hasGap            bool   // the last load found a record missing
	acquired          bool   // this sidecar holds the session

	checkpoint bus.Ref // the one that was last loaded or, by an ephemeral session, stored
}

// load reads the latest checkpoint and the records after it.
func (l *ledger) load(ctx context.Context) (*state, error) {
	// Look up the last record first. If another is added while the rest is read,
	// the next append fails, and is never made on a state that lacks a record.
	last, err := l.bus.Last(ctx, subjects.LedgerStream, subjects.Ledger(l.owner))
	if err != nil {
		return nil, err
	}
	l.lastSeq = codec.OrZero(last).Sequence

	saved, savedAt, err := l.loadCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	s := &state{}
	if saved.State != nil {
		if err := marshal.UnpackVersioned("the checkpoint of "+l.owner, ledgerVersion, saved.State, s); err != nil {
			return nil, err
		}
	}
	s.rebuild()
	l.records = saved.Records
	l.hasGap = false
	if l.lastSeq <= saved.Seq {
		return s, nil
	}

	mayHaveExpired := saved.State != nil && time.Since(savedAt) > LedgerRetention(0)
	err = scanRecords(ctx, l.bus, l.owner, saved.Seq, nil, func(r record) {
		if r.Number > l.records+1 && !mayHaveExpired {
			l.hasGap = true
		}
		l.records = max(l.records, r.Number)
		for _, e := range r.Events {
			s.apply(e)
		}
	})
	var newest record
	if last.Genuine() && marshal.Unpack(last.Data, &newest) == nil && newest.Number > l.records {
		l.hasGap = true // the scan ended before the last record
	}
	return s, err
}

// loadCheckpoint returns the latest checkpoint, which is zero if there is none.
// There can be several, if two sidecars each wrote a first one.
func (l *ledger) loadCheckpoint(ctx context.Context) (latest checkpoint, savedAt time.Time, err error) {
	err = l.bus.Scan(ctx, subjects.CheckpointStream, subjects.Checkpoint(l.owner, subjects.Any), 0, func(m *bus.Stored) error {
		var found checkpoint
		if err := marshal.UnpackVersioned("the checkpoint of "+l.owner, ledgerVersion, m.Data, &found); err != nil {
			return err
		}
		if found.Seq >= latest.Seq {
			latest = found
			savedAt = m.Time
			l.checkpointSubject = m.Subject
			l.checkpoint = m.Ref
		}
		return nil
	})
	return latest, savedAt, err
}

// scanRecords visits owner's records after the sequence seq. If wanted is not nil,
// only the records whose bytes it accepts are decoded.
func scanRecords(ctx context.Context, b *bus.Bus, owner string, seq uint64, wanted func([]byte) bool, visit func(record)) error {
	return b.Scan(ctx, subjects.LedgerStream, subjects.Ledger(owner), seq, func(m *bus.Stored) error {
		if wanted != nil && !wanted(m.Data) {
			return nil
		}
		var r record
		if err := marshal.UnpackVersioned("a record in "+m.Subject, ledgerVersion, m.Data, &r); err != nil {
			return err
		}
		visit(r)
		return nil
	})
}

// scanEvents visits the events in all of owner's records whose bytes wanted accepts.
func scanEvents(ctx context.Context, b *bus.Bus, owner string, wanted func([]byte) bool, visit func(event)) error {
	return scanRecords(ctx, b, owner, 0, wanted, func(r record) {
		for _, e := range r.Events {
			visit(e)
		}
	})
}

// append stores events, in several records if they do not fit one. It returns
// bus.ErrConflict if the ledger has changed since it was last read or written.
func (l *ledger) append(ctx context.Context, events []event) error {
	body := marshal.Pack(record{Version: ledgerVersion, Nonce: ids.RandomToken(), Number: l.records + 1, Events: events})
	if len(events) > 1 && len(body) > l.bus.MaxBody() {
		half := len(events) / 2
		if err := l.append(ctx, events[:half]); err != nil {
			return err
		}
		return l.append(ctx, events[half:])
	}
	subject := subjects.Ledger(l.owner)
	seq, err := l.storeRecord(ctx, bus.Write{Subject: subject, Body: body, Keep: l.retention, After: new(l.lastSeq)})
	if errors.Is(err, bus.ErrConflict) {
		// If a write is stored but its acknowledgement is lost, the retry conflicts with it.
		if last, _ := l.bus.Last(ctx, subjects.LedgerStream, subject); last != nil && bytes.Equal(last.Data, body) {
			seq = last.Sequence
			err = nil
		}
	}
	if err != nil {
		return err
	}
	l.lastSeq = seq
	l.records++
	return nil
}

// snapshot is a copy of a state, which can be saved without the inbox lock.
type snapshot struct {
	state           []byte
	info            SessionInfo
	protectsResults bool // see state.protectsResults
}

func takeSnapshot(s *state) *snapshot {
	return &snapshot{
		state:           marshal.Pack(s),
		protectsResults: s.protectsResults(),
		info: SessionInfo{
			Version: formatVersion, Epoch: s.Generation.Number, Since: s.AdvancedAt,
			Closed: s.Generation.Closed, Host: codec.OrZero(s.Sidecar).Host,
		},
	}
}

// save stores a snapshot of everything appended so far, as the session's checkpoint
// and its SessionInfo. They expire after keep, or never if that is 0.
func (l *ledger) save(ctx context.Context, s *snapshot, keep time.Duration) error {
	if l.checkpointSubject == "" {
		l.checkpointSubject = subjects.Checkpoint(l.owner, ids.RandomToken())
	}
	saved := checkpoint{Version: ledgerVersion, Seq: l.lastSeq, Records: l.records, State: s.state}
	return errors.Join(
		saveInfoCopy(ctx, l.bus, l.owner, s.info, l.lastSeq, keep),
		l.replace(ctx, subjects.CheckpointStream, bus.Write{Subject: l.checkpointSubject, Keep: keep, Body: marshal.Pack(saved)}),
		l.saveInfo(ctx, s.info, keep))
}

func (l *ledger) saveInfo(ctx context.Context, info SessionInfo, keep time.Duration) error {
	info.Seq = l.lastSeq
	return l.replace(ctx, subjects.SessionStream, bus.Write{Subject: subjects.SessionInfo(l.owner), Keep: keep, Body: marshal.Pack(info)})
}

// replace overwrites a checkpoint or a SessionInfo, unless the stored one is newer.
// So a sidecar that was replaced cannot undo its successor's.
func (l *ledger) replace(ctx context.Context, stream subjects.Stream, w bus.Write) error {
	for {
		current, err := l.bus.Last(ctx, stream, w.Subject)
		if err != nil {
			return err
		}
		if newer, err := l.isNewer(ctx, current); newer || err != nil {
			return err
		}
		old := codec.OrZero(current).Ref
		w.After = &old.Sequence
		_, err = l.bus.Put(ctx, stream, w)
		if err == nil {
			return l.bus.ErasePieces(ctx, stream, old)
		}
		if !errors.Is(err, bus.ErrConflict) {
			return err
		}
	}
}

// isNewer reports whether a stored checkpoint or SessionInfo, which may be nil,
// already covers this ledger's last record.
func (l *ledger) isNewer(ctx context.Context, stored *bus.Stored) (bool, error) {
	var covers struct {
		Seq uint64 `json:"seq"`
	}
	readable := stored != nil && marshal.Unpack(stored.Data, &covers) == nil
	if !readable || covers.Seq < l.lastSeq {
		return false, nil
	}
	// A stream that has lost its end uses those sequences again, so the stored one
	// may only seem newer. That is so if our record is still the ledger's last. A
	// cluster's answer to this may be stale, so there it is left alone.
	last, err := l.bus.Last(ctx, subjects.LedgerStream, subjects.Ledger(l.owner))
	return l.bus.Clustered || codec.OrZero(last).Sequence != l.lastSeq, err
}
