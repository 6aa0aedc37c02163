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
// of its own. Then a head, whose header names the pieces, is stored on the body's own
// subject. Scan and Last return the whole body, and never a piece. JetStream's object
// store is not used, because the subject must show who wrote the body, and for whom.

const (
	// MinPayload is the smallest max_payload that jobcar works with. Any one ledger event fits it.
	MinPayload = 4 << 10
	// headerRoom is what is left free in each message for its headers.
	headerRoom = 1 << 10
	// piecesVersion is above the version of whole messages. So an older jobcar, which
	// cannot join pieces, asks to be upgraded.
	piecesVersion = 2
)

// piece is the body of a piece, or of a head, which has no Data.
type piece struct {
	Version int    `json:"v"`
	Data    []byte `json:"piece,omitempty"`
}

// pieceSet names the pieces of one body. It is zero for a body that has none.
type pieceSet struct {
	key   string
	count int
}

// MaxBody returns the largest body that one message on conn can have.
func MaxBody(conn *nats.Conn) int { return max(int(conn.MaxPayload()), MinPayload) - headerRoom }

// MaxBody returns the largest body that one stored message can have.
func (b *Bus) MaxBody() int {
	b.room.mu.Lock()
	defer b.room.mu.Unlock()
	if b.room.maxBody > 0 {
		return min(MaxBody(b.Conn), b.room.maxBody)
	}
	return MaxBody(b.Conn)
}

// Put is like Store, for a body of any size. The subject must be one on which the
// stream keeps a single message.
func (b *Bus) Put(ctx context.Context, stream subjects.Stream, w Write) (ref Ref, err error) {
	ref.Subject = w.Subject
	defer func() {
		if errors.Is(err, ErrFull) { // or each attempt would leave less room for the next
			err = errors.Join(err, b.ErasePieces(ctx, stream, ref))
		}
	}()
	if size := b.MaxBody(); len(w.Body) > size {
		ref.pieces.key = codec.RandomToken()
		for data := range slices.Chunk(w.Body, size) {
			subject := subjects.Piece(w.Subject, ref.pieces.key, ref.pieces.count)
			if _, err := b.Store(ctx, Write{Subject: subject, Body: marshal.Pack(piece{piecesVersion, data}), Keep: w.Keep, FailIfFull: w.FailIfFull}); err != nil {
				return ref, err
			}
			ref.pieces.count++
		}
		header := nats.Header{subjects.PiecesHeader: {fmt.Sprint(ref.pieces.key, " ", ref.pieces.count)}}
		maps.Copy(header, w.Header)
		w.Header = header
		w.Body = marshal.Pack(piece{Version: piecesVersion})
	}
	ref.Sequence, err = b.Store(ctx, w)
	if errors.Is(err, ErrConflict) {
		// Remove the pieces, unless they are in use. They are if the head was stored, its
		// acknowledgement was lost, and the retry conflicted with it.
		if current, readErr := b.lastRaw(ctx, stream, w.Subject); readErr == nil && piecesOf(current) != ref.pieces {
			err = errors.Join(err, b.ErasePieces(ctx, stream, ref))
		}
	}
	return ref, err
}

// piecesOf returns the pieces that m names, which are none unless m is a head.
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
		stored, err := b.lastRaw(ctx, stream, subjects.Piece(m.Subject, set.key, i))
		if err != nil {
			return nil, err
		}
		var p piece
		if !stored.Genuine() || marshal.Unpack(stored.Data, &p) != nil {
			return b.joinReplacement(ctx, stream, m)
		}
		whole.Data = append(whole.Data, p.Data...)
	}
	return &whole, nil
}

// joinReplacement handles a missing piece. The head may have been replaced, and its
// pieces erased, while they were being read. If so it returns the new message.
func (b *Bus) joinReplacement(ctx context.Context, stream subjects.Stream, head *Stored) (*Stored, error) {
	current, err := b.lastRaw(ctx, stream, head.Subject)
	if current == nil || current.Sequence == head.Sequence {
		return nil, err
	}
	return b.join(ctx, stream, current)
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
