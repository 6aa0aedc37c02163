package blob

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// maxPieceSize is the largest max_payload that nats-server recommends.
	maxPieceSize = 8 << 20
	// staleLeader is how long a reader on a cluster goes on asking for a piece that is
	// missing. A leader that was cut off answers for a while without the latest writes.
	staleLeader = 20 * time.Second
)

// Reader reads a stored body. It checks each piece before it returns a byte of it. If
// it reads every piece in order, it also checks the SHA-256 before the last one.
// It is not safe for concurrent use.
type Reader struct {
	ctx    context.Context // kept here because Read takes none
	cancel context.CancelFunc
	bus    *bus.Bus
	place  Place
	ref    Ref
	offset int64

	piece  []byte // the one that was read last, or nil
	number int    // of piece
	// ahead has the pieces from number+1 on, which are being fetched.
	ahead  []*transfer
	window window

	digest   hash.Hash
	digested int // how many pieces, from the first, are in digest
}

// Open returns a Reader, which must be closed. Its reads wait through outages until ctx
// ends, and fail with NotFound if a piece has gone.
func (s *Store) Open(ctx context.Context, place Place, ref Ref) (*Reader, error) {
	if err := checkKey(ref.Key); err != nil {
		return nil, err
	}
	if ref.Size < 0 || ref.PieceSize < 1 || ref.PieceSize > maxPieceSize {
		return nil, codec.InvalidArgument.Errorf("a stored body cannot have %d bytes in pieces of %d", ref.Size, ref.PieceSize)
	}
	if err := s.bus.OpenBodies(ctx); err != nil {
		return nil, err
	}
	r := &Reader{bus: s.bus, place: place, ref: ref, number: -1, digest: sha256.New()}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r, nil
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) {
	if r.offset >= r.ref.Size {
		return 0, io.EOF
	}
	size := int64(r.ref.PieceSize)
	if number := int(r.offset / size); r.piece == nil || number != r.number {
		if err := r.load(number); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.piece[r.offset%size:])
	r.offset += int64(n)
	return n, nil
}

// Seek implements io.Seeker. It costs nothing until the next Read.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.ref.Size
	}
	if offset < 0 {
		return r.offset, codec.InvalidArgument.Errorf("cannot read from offset %d", offset)
	}
	r.offset = offset
	return offset, nil
}

// Close stops the reading ahead, and waits for that.
func (r *Reader) Close() error {
	r.cancel()
	r.dropAhead()
	return nil
}

func (r *Reader) dropAhead() {
	for _, t := range r.ahead {
		<-t.done
	}
	r.ahead = nil
	r.window = window{}
}

// load makes a piece the current one. The more it is called for one piece after another,
// the further it reads ahead.
func (r *Reader) load(number int) error {
	if number != r.number+1 {
		r.dropAhead()
	}
	r.piece = nil
	r.number = number
	for len(r.ahead) < r.window.size() {
		next := number + len(r.ahead)
		if r.sizeOf(next) <= 0 {
			break
		}
		r.ahead = append(r.ahead, begin(func() ([]byte, error) { return r.fetch(next) }))
	}
	t := r.ahead[0]
	r.ahead = r.ahead[1:]
	<-t.done
	if t.err != nil {
		return t.err
	}
	r.window.adjust(t.took)
	if number == r.digested {
		r.digest.Write(t.data)
		r.digested++
	}
	isLast := r.sizeOf(number+1) <= 0
	if isLast && r.digested == number+1 && hex.EncodeToString(r.digest.Sum(nil)) != r.ref.SHA256 {
		return codec.Internal.Errorf("the stored body %s is damaged: its SHA-256 does not match", r.ref.Key)
	}
	r.piece = t.data
	return nil
}

// sizeOf returns the size that a piece must have, which is 0 or less past the last.
func (r *Reader) sizeOf(number int) int64 {
	size := int64(r.ref.PieceSize)
	return min(size, r.ref.Size-int64(number)*size)
}

func (r *Reader) fetch(number int) ([]byte, error) {
	for start := time.Now(); ; {
		m, err := r.bus.Last(r.ctx, subjects.BodyStream, r.place.Piece(r.ref.Key, number))
		if err != nil {
			return nil, err
		}
		if m != nil && m.Header.Get(subjects.ChecksumHeader) != "" {
			if int64(len(m.Data)) != r.sizeOf(number) || m.Header.Get(subjects.ChecksumHeader) != checksum(m.Data) {
				return nil, codec.Internal.Errorf("piece %d of the stored body %s is damaged", number, r.ref.Key)
			}
			return m.Data, nil
		}
		if m != nil || !r.bus.Clustered || time.Since(start) > staleLeader {
			return nil, codec.NotFound.Errorf("piece %d of the stored body %s is no longer on the NATS server", number, r.ref.Key)
		}
		select {
		case <-time.After(time.Second / 2):
		case <-r.ctx.Done(): // the next attempt fails at once
		}
	}
}
