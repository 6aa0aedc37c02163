// Package blob stores large bodies in JetStream, and reads them back.
//
// A body is cut into pieces of one size, each alone on its subject and with a checksum
// of its own. Nothing else is stored: the Ref that Put returns is the only record that
// a body is whole. So a reader gets the bytes that the Ref describes, or an error.
//
// Only a few pieces are in memory at once. Each is retried alone through an outage or
// a change of leader, and each has a TTL, so that what nobody removes still goes.
//
// The object store of nats.go is not used. It is read with a get whose subject is in
// the request's body, and removes with a purge and a rollup. No permission can limit
// any of those to one owner's objects.
package blob

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// Ref describes a stored body. It can be sent and stored.
type Ref = codec.Body

// Place decides who may write and read a body.
type Place = subjects.Place

// Outputs is the place of what a job of owner has left on runner.
func Outputs(owner, runner, jobID string) Place { return subjects.Outputs(owner, runner, jobID) }

// RunnerInputs is the place of what owner's jobs on runner need.
func RunnerInputs(owner, runner string) Place { return subjects.RunnerInputs(owner, runner) }

// PoolInputs is the place of what owner's jobs in a pool need.
func PoolInputs(owner, pool string) Place { return subjects.PoolInputs(owner, pool) }

// NewKey returns a key that nobody can guess.
func NewKey() string { return ids.RandomToken() }

// Store reads and writes bodies on a bus. It has no state of its own.
type Store struct{ bus *bus.Bus }

// New returns a Store on b.
func New(b *bus.Bus) *Store { return &Store{bus: b} }

// parallelRemovals is how many pieces are being overwritten at once.
const parallelRemovals = 64

// Remove removes a body, whole or not, or every body in the place if key is
// subjects.Any. It is no error if there is none. On a fleet only the owner can do it.
func (s *Store) Remove(ctx context.Context, place Place, key string) error {
	if key != subjects.Any {
		if err := checkKey(key); err != nil {
			return err
		}
	}
	if err := s.bus.OpenBodies(ctx); err != nil {
		return err
	}
	if !s.bus.Permissions.Isolated {
		return s.bus.Purge(ctx, subjects.BodyStream, place.Pieces(key), 0)
	}
	// List finds a body by its first piece, so that one goes last.
	var first, rest []string
	err := s.scan(ctx, place.Pieces(key), func(m *bus.Stored) {
		if subjects.Last(m.Subject) == "0" {
			first = append(first, m.Subject)
		} else {
			rest = append(rest, m.Subject)
		}
	})
	if err != nil {
		return err
	}
	if err := s.erase(ctx, rest); err != nil {
		return err
	}
	return s.erase(ctx, first)
}

// Abandon is Remove for the writer of a body whose Put has failed, who need not be allowed
// to read it. stored is the last Ref that Options.Progress was given, or has only the key.
func (s *Store) Abandon(ctx context.Context, place Place, stored Ref) error {
	if !s.bus.Permissions.Isolated {
		return s.Remove(ctx, place, stored.Key)
	}
	count := maxWindow // those that were under way
	if stored.PieceSize > 0 {
		count += int(stored.Size / int64(stored.PieceSize))
	}
	pieces := make([]string, count)
	for i := range pieces {
		pieces[i] = place.Piece(stored.Key, i)
	}
	return s.erase(ctx, append(pieces, place.Spare(stored.Key)))
}

func (s *Store) erase(ctx context.Context, pieces []string) error {
	var removals errgroup.Group
	removals.SetLimit(parallelRemovals)
	for _, subject := range pieces {
		removals.Go(func() error { return s.bus.Erase(ctx, subjects.BodyStream, bus.Ref{Subject: subject}) })
	}
	return removals.Wait()
}

// Listed is a body that List has found, which need not be whole.
type Listed struct {
	Place Place
	Key   string
	// Began is when its first piece was stored, by the server's clock.
	Began time.Time
}

// List returns the bodies in the places that match.
func (s *Store) List(ctx context.Context, places Place) (found []Listed, err error) {
	if err := s.bus.OpenBodies(ctx); err != nil {
		return nil, err
	}
	err = s.scan(ctx, places.Piece(subjects.Any, 0), func(m *bus.Stored) {
		place, key := subjects.BodyOf(m.Subject)
		found = append(found, Listed{Place: place, Key: key, Began: m.Time})
	})
	return found, err
}

// scan visits the headers of the pieces that match filter. What has no checksum is no
// piece: it has replaced one, or is a reply of the server's that a client directed there.
func (s *Store) scan(ctx context.Context, filter string, visit func(*bus.Stored)) error {
	return s.bus.ScanHeaders(ctx, subjects.BodyStream, filter, func(m *bus.Stored) {
		if m.Header.Get(subjects.ChecksumHeader) != "" {
			visit(m)
		}
	})
}

func checkKey(key string) error {
	if err := subjects.CheckName(key); err != nil {
		return codec.InvalidArgument.Errorf("the key of a stored body: %v", err)
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(piece []byte) string { return fmt.Sprintf("%08x", crc32.Checksum(piece, castagnoli)) }
