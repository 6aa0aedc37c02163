package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// A body that is too large for one message is stored in pieces, each on a subject
// of its own. A head that names them is stored last, on the body's own subject.
// Readers get the whole body, and never see a piece.

const (
	// MinPayload is the smallest max_payload that holds any one event of a ledger.
	MinPayload = 4 << 10
	// headerRoom is what is left free in each message for its headers.
	headerRoom = 1 << 10
	// piecesVersion makes a jobcar that cannot join pieces ask for an upgrade.
	piecesVersion = 2
)

// piece is the body of a piece. That of a head has no data.
type piece struct {
	Version int    `json:"v"`
	Data    []byte `json:"piece,omitempty"`
}

// pieceSet names the pieces of one body. It is zero for a body that has none.
type pieceSet struct {
	key   string
	count int
}

// MaxBody returns the most that the body of one message on conn may take.
func MaxBody(conn *nats.Conn) int { return max(int(conn.MaxPayload()), MinPayload) - headerRoom }

// MaxBody returns the most that the body of one stored message may take.
func (b *Bus) MaxBody() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.maxStored > 0 {
		return min(MaxBody(b.Conn), b.maxStored-headerRoom)
	}
	return MaxBody(b.Conn)
}

// Put is Store for a body of any size, on a subject that holds one message.
func (b *Bus) Put(ctx context.Context, stream subjects.Stream, w Write) (at Ref, err error) {
	at.Subject = w.Subject
	if room := b.MaxBody(); len(w.Body) > room {
		at.pieces.key = codec.RandomToken()
		for data := range slices.Chunk(w.Body, room) {
			subject := subjects.Piece(w.Subject, at.pieces.key, at.pieces.count)
			if _, err := b.Store(ctx, Write{Subject: subject, Body: marshal.Pack(piece{piecesVersion, data}), Keep: w.Keep}); err != nil {
				return at, err
			}
			at.pieces.count++
		}
		header := nats.Header{subjects.PiecesHeader: {fmt.Sprint(at.pieces.key, " ", at.pieces.count)}}
		maps.Copy(header, w.Header)
		w.Header = header
		w.Body = marshal.Pack(piece{Version: piecesVersion})
	}
	at.Sequence, err = b.Store(ctx, w)
	if errors.Is(err, ErrConflict) {
		// A write whose acknowledgement was lost conflicts with itself when retried.
		// Its pieces are then in use.
		if now, unread := b.last(ctx, stream, w.Subject); unread == nil && piecesOf(now) != at.pieces {
			err = errors.Join(err, b.ErasePieces(ctx, stream, at))
		}
	}
	return at, err
}

// piecesOf returns the pieces that m is the head of.
func piecesOf(m *Stored) pieceSet {
	if !m.Genuine() || m.Header.Get(subjects.PiecesHeader) == "" {
		return pieceSet{}
	}
	var set pieceSet
	if _, err := fmt.Sscan(m.Header.Get(subjects.PiecesHeader), &set.key, &set.count); err != nil || subjects.CheckName(set.key) != nil {
		return pieceSet{}
	}
	return set
}

// join returns m with its whole body, or nil if a piece of it has gone.
func (b *Bus) join(ctx context.Context, stream subjects.Stream, m *Stored) (*Stored, error) {
	set := piecesOf(m)
	if set.count <= 0 {
		return m, nil
	}
	whole := *m
	whole.pieces = set
	whole.Data = nil
	for i := range set.count {
		stored, err := b.last(ctx, stream, subjects.Piece(m.Subject, set.key, i))
		if err != nil {
			return nil, err
		}
		var p piece
		if !stored.Genuine() || marshal.Unpack(stored.Data, &p) != nil {
			return b.joinSuccessor(ctx, stream, m)
		}
		whole.Data = append(whole.Data, p.Data...)
	}
	return &whole, nil
}

// joinSuccessor covers a head that was replaced while its pieces were being read.
func (b *Bus) joinSuccessor(ctx context.Context, stream subjects.Stream, head *Stored) (*Stored, error) {
	now, err := b.last(ctx, stream, head.Subject)
	if now == nil || now.Sequence == head.Sequence {
		return nil, err
	}
	return b.join(ctx, stream, now)
}

// ErasePieces removes the pieces of a message that has been replaced or removed.
func (b *Bus) ErasePieces(ctx context.Context, stream subjects.Stream, head Ref) error {
	for i := range head.pieces.count {
		if err := b.Erase(ctx, stream, Ref{Subject: subjects.Piece(head.Subject, head.pieces.key, i)}); err != nil {
			return err
		}
	}
	return nil
}
