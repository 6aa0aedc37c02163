package blob

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// pieceSize is used where the server's max_payload allows it.
	pieceSize = 512 << 10
	// undoTimeout bounds each step of clearing up after a failed Put.
	undoTimeout = 5 * time.Second
)

// Options say how a body is stored.
type Options struct {
	// Keep is how long the server keeps the body, unless it is removed. 0 is for ever.
	Keep time.Duration
	// Key is one from NewKey that the caller has saved. A Put with the key of one that was
	// cut short replaces that one's pieces.
	Key string
	// Progress is called with a Ref of the start of the body, each time that more of it is stored.
	Progress func(stored Ref)
	// Resume is the last Ref that Progress was given in an earlier Put. Its key is used, and
	// its bytes are read from the source again but not sent.
	Resume Ref
}

// ErrChanged is the error of a Put whose source does not begin with what it was to resume from.
var ErrChanged = errors.New("the body is not the one that was begun")

// Put stores all that source has, and returns once JetStream has every piece. It waits
// through outages until ctx ends. If the server has no room, the error is bus.ErrFull.
// A Put without a Key that fails tries to remove what it has stored.
func (s *Store) Put(ctx context.Context, place Place, source io.Reader, options Options) (Ref, error) {
	key := cmp.Or(options.Resume.Key, options.Key, NewKey())
	if err := checkKey(key); err != nil {
		return Ref{}, err
	}
	if err := s.bus.OpenBodies(ctx); err != nil {
		return Ref{}, err
	}
	w := &writer{bus: s.bus, place: place, options: options, room: newSpareRoom(s.bus, place, key)}
	w.ref = Ref{Key: key, PieceSize: min(pieceSize, s.bus.MaxBody())}
	if options.Keep != 0 {
		w.ref.Expires = time.Now().Add(options.Keep).UnixMilli()
	}
	// Pieces that have used up half their time are written again, so that the body lasts.
	from := options.Resume
	if from.PieceSize == w.ref.PieceSize && (options.Keep == 0 || time.Until(time.UnixMilli(from.Expires)) > options.Keep/2) {
		w.ref.Expires = from.Expires
		w.skip = from.Size
	}
	err := w.copy(ctx, source)
	if err != nil && options.Key == "" && from.Key == "" {
		timeout := undoTimeout
		if errors.Is(err, bus.ErrFull) {
			timeout += spareRoomTTL
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		_ = s.Remove(ctx, place, key) // what stays has a TTL
	}
	if err != nil {
		return Ref{}, err
	}
	return w.ref, nil
}

// writer is one Put.
type writer struct {
	bus     *bus.Bus
	place   Place
	options Options
	ref     Ref   // of what has been read so far
	skip    int64 // how many bytes an earlier Put has stored, or 0 once they are passed

	room     spareRoom
	window   window
	underWay []sentPiece // oldest first
	buffers  [][]byte    // those that no transfer uses
}

// sentPiece is a piece on its way, and the Ref of the body up to its end.
type sentPiece struct {
	*transfer
	upTo Ref
}

func (w *writer) copy(ctx context.Context, source io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		// A piece that is still on its way could be stored after its body has been removed.
		giveUp := time.AfterFunc(undoTimeout, cancel)
		for _, t := range w.underWay {
			<-t.done
		}
		giveUp.Stop()
		cancel()
	}()
	digest := sha256.New()
	for number := 0; ; number++ {
		if err := w.waitUntil(w.window.size() - 1); err != nil {
			return err
		}
		piece, err := w.readPiece(source)
		if err != nil {
			return err
		}
		digest.Write(piece)
		w.ref.Size += int64(len(piece))
		w.ref.SHA256 = hex.EncodeToString(digest.Sum(nil))
		isLast := len(piece) < w.ref.PieceSize
		if w.ref.Size >= pieceSize {
			if err := w.room.renew(ctx, w.ref.PieceSize); err != nil {
				return err
			}
		}
		if w.skip == 0 && len(piece) > 0 {
			w.send(ctx, number, piece)
		} else if err := w.passOver(piece, isLast); err != nil {
			return err
		}
		if isLast {
			break
		}
	}
	if err := w.waitUntil(0); err != nil {
		return err
	}
	return w.room.giveBack(ctx)
}

// readPiece returns a short piece only at the end of source. io.ReadFull would not tell
// that end from a source that itself fails with io.ErrUnexpectedEOF.
func (w *writer) readPiece(source io.Reader) ([]byte, error) {
	var piece []byte
	if last := len(w.buffers) - 1; last >= 0 {
		piece = w.buffers[last]
		w.buffers = w.buffers[:last]
	} else {
		piece = make([]byte, w.ref.PieceSize)
	}
	filled := 0
	for filled < len(piece) {
		n, err := source.Read(piece[filled:])
		filled += n
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return piece[:filled], nil
}

// passOver takes a piece that need not be sent. At the end of what an earlier Put has
// stored, it checks that those were the same bytes.
func (w *writer) passOver(piece []byte, isLast bool) error {
	w.buffers = append(w.buffers, piece)
	if w.skip == 0 || w.ref.Size < w.skip && !isLast {
		return nil
	}
	w.skip = 0
	if w.ref.SHA256 != w.options.Resume.SHA256 {
		return ErrChanged
	}
	return nil
}

func (w *writer) send(ctx context.Context, number int, piece []byte) {
	write := bus.Write{
		Subject: w.place.Piece(w.ref.Key, number), Header: nats.Header{subjects.ChecksumHeader: {checksum(piece)}},
		Body: piece, Keep: w.options.Keep, FailIfFull: true,
	}
	w.underWay = append(w.underWay, sentPiece{upTo: w.ref, transfer: begin(func() ([]byte, error) {
		_, err := w.bus.Store(ctx, write)
		return piece, err
	})})
}

// waitUntil waits until at most count pieces are under way.
func (w *writer) waitUntil(count int) error {
	for len(w.underWay) > count {
		oldest := w.underWay[0]
		<-oldest.done
		if oldest.err != nil {
			return oldest.err
		}
		w.underWay = w.underWay[1:]
		w.buffers = append(w.buffers, oldest.data)
		w.window.adjust(oldest.took)
		if w.options.Progress != nil {
			w.options.Progress(oldest.upTo)
		}
		fault.At(fault.PieceStored)
	}
	return nil
}
