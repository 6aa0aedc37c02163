package delivery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// version is that of every message which this package stores.
const version = 1

// LedgerRetention is how long the ledger and its marks are kept. They must
// outlive every copy of a result, also that of a runner with other settings.
func LedgerRetention(deadRetention time.Duration) time.Duration {
	return 2 * max(deadRetention, 7*24*time.Hour)
}

// record is one message of a ledger: the events that shared a write.
type record struct {
	Version int     `json:"v"`
	Nonce   string  `json:"nonce"`       // lets a writer know its own record
	Number  uint64  `json:"n,omitempty"` // in its ledger, from 1, so that a gap shows
	Events  []event `json:"events"`
}

// checkpoint is a ledger's state, which saves reading it from the start.
type checkpoint struct {
	Version int    `json:"v"`
	Seq     uint64 `json:"seq"`         // the last record in it
	Records uint64 `json:"n,omitempty"` // that record's number
	State   []byte `json:"state"`
}

// ledger reads and appends to one session's log.
type ledger struct {
	bus        *bus.Bus
	owner      string
	keep       time.Duration
	last       uint64 // the sequence of its last record
	checkpoint string // its subject, once there is one
	records    uint64 // the number of its last record
	gap        bool   // the last load found a record missing
}

func (l *ledger) load(ctx context.Context) (*state, error) {
	// The last record is looked up first: if another comes while the rest is
	// read, an append is refused, and never made on a state that lacks one.
	m, err := l.bus.Last(ctx, subjects.LedgerStream, subjects.Ledger(l.owner))
	if err != nil {
		return nil, err
	}
	l.last = codec.OrZero(m).Sequence

	saved := checkpoint{}
	s := &state{}
	var savedAt time.Time
	err = l.bus.Scan(ctx, subjects.CheckpointStream, subjects.Checkpoint(l.owner, subjects.Any), 0, func(m *bus.Stored) error {
		var found checkpoint
		err := marshal.UnpackVersioned("the checkpoint of "+l.owner, version, m.Data, &found)
		if found.Seq >= saved.Seq { // two sidecars may each have written a first one
			saved = found
			l.checkpoint = m.Subject
			savedAt = m.Time
		}
		return err
	})
	if err == nil && saved.State != nil {
		err = marshal.UnpackVersioned("the checkpoint of "+l.owner, version, saved.State, s)
	}
	s.index()
	l.records = saved.Records
	l.gap = false
	if err != nil || l.last <= saved.Seq {
		return s, err
	}
	mayHaveExpired := saved.State != nil && time.Since(savedAt) > LedgerRetention(0)
	err = scanRecords(ctx, l.bus, l.owner, saved.Seq, nil, func(r record) {
		if r.Number > l.records+1 && !mayHaveExpired {
			l.gap = true
		}
		l.records = max(l.records, r.Number)
		for _, e := range r.Events {
			s.apply(e)
		}
	})
	var newest record
	if m.Genuine() && marshal.Unpack(m.Data, &newest) == nil && newest.Number > l.records { // the scan did not reach it
		l.gap = true
	}
	return s, err
}

// scanLedger visits the events after seq, in the records that wanted accepts.
func scanLedger(ctx context.Context, b *bus.Bus, owner string, seq uint64, wanted func([]byte) bool, visit func(event)) error {
	return scanRecords(ctx, b, owner, seq, wanted, func(r record) {
		for _, e := range r.Events {
			visit(e)
		}
	})
}

func scanRecords(ctx context.Context, b *bus.Bus, owner string, seq uint64, wanted func([]byte) bool, visit func(record)) error {
	return b.Scan(ctx, subjects.LedgerStream, subjects.Ledger(owner), seq, func(m *bus.Stored) error {
		if wanted != nil && !wanted(m.Data) {
			return nil
		}
		var r record
		if err := marshal.UnpackVersioned("a record in "+m.Subject, version, m.Data, &r); err != nil {
			return err
		}
		visit(r)
		return nil
	})
}

// append stores events in as many records as they need. It returns
// bus.ErrConflict if the ledger is not as it was last seen.
func (l *ledger) append(ctx context.Context, events []event) error {
	body := marshal.Pack(record{Version: version, Nonce: codec.RandomToken(), Number: l.records + 1, Events: events})
	if half := len(events) / 2; half > 0 && len(body) > l.bus.MaxBody() {
		if err := l.append(ctx, events[:half]); err != nil {
			return err
		}
		return l.append(ctx, events[half:])
	}
	seq, err := l.bus.Store(ctx, bus.Write{Subject: subjects.Ledger(l.owner), Body: body, Keep: l.keep, After: new(l.last)})
	if errors.Is(err, bus.ErrConflict) {
		// A write whose acknowledgement was lost conflicts with itself when retried.
		if m, _ := l.bus.Last(ctx, subjects.LedgerStream, subjects.Ledger(l.owner)); m != nil && bytes.Equal(m.Data, body) {
			seq = m.Sequence
			err = nil
		}
	}
	if err == nil {
		l.last = seq
		l.records++
	}
	return err
}

// summary is a state, frozen for saving.
type summary struct {
	state []byte
	card  SessionInfo
}

func summarize(s *state) *summary {
	card := SessionInfo{Version: version, Epoch: s.Generation.Number, Since: s.AdvancedAt, Closed: s.Generation.Closed}
	card.Host = codec.OrZero(s.Tenant).Host
	return &summary{marshal.Pack(s), card}
}

// save stores the summary of everything appended so far. A keep of 0 is for good.
func (l *ledger) save(ctx context.Context, s *summary, keep time.Duration) error {
	s.card.Seq = l.last
	l.checkpoint = cmp.Or(l.checkpoint, subjects.Checkpoint(l.owner, codec.RandomToken()))
	return errors.Join(
		l.replace(ctx, subjects.CheckpointStream, bus.Write{Subject: l.checkpoint, Keep: keep, Body: marshal.Pack(checkpoint{version, l.last, l.records, s.state})}),
		l.replace(ctx, subjects.SessionStream, bus.Write{Subject: subjects.SessionInfo(l.owner), Keep: keep, Body: marshal.Pack(s.card)}))
}

// replace leaves a later summary alone, so a fenced sidecar cannot turn it back.
func (l *ledger) replace(ctx context.Context, stream subjects.Stream, w bus.Write) error {
	for {
		m, err := l.bus.Last(ctx, stream, w.Subject)
		if err != nil {
			return err
		}
		var current struct {
			Seq uint64 `json:"seq"`
		}
		if m != nil && marshal.Unpack(m.Data, &current) == nil && current.Seq >= l.last {
			// It only seems later if the stream has lost its end, and used those sequences again.
			newest, err := l.bus.Last(ctx, subjects.LedgerStream, subjects.Ledger(l.owner))
			if err != nil || l.bus.Clustered || codec.OrZero(newest).Sequence != l.last {
				return err
			}
		}
		w.After = new(codec.OrZero(m).Sequence)
		_, err = l.bus.Put(ctx, stream, w)
		if err == nil {
			return l.bus.ErasePieces(ctx, stream, codec.OrZero(m).Ref)
		} else if !errors.Is(err, bus.ErrConflict) {
			return err
		}
	}
}
