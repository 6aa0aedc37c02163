package bus_test

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

func TestCompareAndSetHasOneWinner(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		var last uint64
		for range 3 {
			const writers = 8
			winners := make(chan uint64, writers)
			var writing sync.WaitGroup
			for range writers {
				writing.Go(func() {
					seq, err := b.Store(t.Context(), bus.Write{Subject: subjects.Ledger(owner), Body: pack("x"), After: &last})
					if err == nil {
						winners <- seq
					} else if !errors.Is(err, bus.ErrConflict) {
						t.Error(err)
					}
				})
			}
			writing.Wait()
			if len(winners) != 1 {
				t.Fatalf("%d writers won", len(winners))
			}
			last = <-winners
		}
		m, err := b.Last(t.Context(), subjects.LedgerStream, subjects.Ledger(owner))
		check(t, err)
		if m.Sequence != last {
			t.Fatalf("the last message is %d, want %d", m.Sequence, last)
		}
	})
}

func TestLargeBodyIsReadBackWhole(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		var large string
		for len(large) < 5*bus.MinPayload {
			large += ids.RandomToken()
		}
		ref := put(t, b, owner, large)
		expectScan(t, b, 0, large)
		m, err := b.Last(t.Context(), results, ref.Subject)
		check(t, err)
		if unpack(t, m) != large {
			t.Error("Last returned another body")
		}
		if b.CanPurge() {
			t.Error("a purge could separate pieces from their head")
		}
		if _, err := b.Store(t.Context(), bus.Write{Subject: ref.Subject, Body: pack(large)}); !codec.ResourceExhausted.Is(err) {
			t.Errorf("storing it in one message: %v", err)
		}
	})
}

func TestBodyThatLacksAPieceIsNotReturned(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t, smallPayload))
	ref := put(t, b, owner, strings.Repeat("x", 3*bus.MinPayload))
	check(t, b.Delete(t.Context(), results, ref.Sequence-2, false))
	expectScan(t, b, 0)
}

func TestPiecesGoWithTheirHead(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t, smallPayload))
	large := strings.Repeat("x", 3*bus.MinPayload)
	ref := put(t, b, owner, large)
	before := countMessages(t, b)

	_, err := b.Put(t.Context(), results, bus.Write{Subject: ref.Subject, Body: pack(large), After: new(uint64(0))})
	if after := countMessages(t, b); !errors.Is(err, bus.ErrConflict) || after != before {
		t.Fatalf("a write that lost returned %v, and left %d messages where there were %d", err, after, before)
	}
	check(t, b.Erase(t.Context(), results, ref))
	if left := countMessages(t, b); left != 0 {
		t.Fatalf("erasing left %d messages", left)
	}
}

func TestEraseRemovesOneMessage(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		put(t, b, owner, "kept")
		ref := put(t, b, owner, "erased")
		// As a retry would, store it again under a new sequence.
		_, err := b.Store(t.Context(), bus.Write{Subject: ref.Subject, Body: pack("erased")})
		check(t, err)
		for range 2 {
			check(t, b.Erase(t.Context(), results, ref))
			expectScan(t, b, 0, "kept")
		}
	})
}

func TestDiscardRemovesOnlyWhatItIsGiven(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		first := put(t, b, owner, "first")
		kept := put(t, b, owner, "kept")
		last := put(t, b, owner, "last")

		// The server would take a purge below sequence 1 to mean everything.
		check(t, b.Discard(t.Context(), results, subjects.Results(owner), first.Sequence, nil))
		expectScan(t, b, 0, "first", "kept", "last")

		check(t, b.Discard(t.Context(), results, subjects.Results(owner), kept.Sequence, []bus.Ref{first, last}))
		expectScan(t, b, 0, "kept")
	})
}
