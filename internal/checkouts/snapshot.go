package checkouts

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/worktree"
)

// Snapshot records a working tree, within max_inputs.
func (s *Service) Snapshot(ctx context.Context, source worktree.Source) (*worktree.Snapshot, error) {
	ctx, cancel := s.withTimeout(ctx)
	defer cancel()
	source.MaxBytes = int64(s.Settings.MaxInputs)
	return s.Bases.Snapshot(ctx, source)
}

// StoreBase puts a base in JetStream, unless it is in that place already. It stays
// there at least until release, by when a job's record should list it.
func (s *Service) StoreBase(ctx context.Context, base *worktree.Base, place blob.Place) (stored codec.Body, release func(), err error) {
	// This file says where the base was last stored. It can be lost.
	note := base.File(fmt.Sprintf("stored-%.8x", sha256.Sum256([]byte(place.Pieces("")))))
	endTurn, err := s.Bases.TakeTurn(ctx, note)
	if err != nil {
		return stored, nil, err
	}
	defer endTurn()
	if data, err := os.ReadFile(note); err == nil && marshal.Unpack(data, &stored) == nil {
		release, inUse := s.Stored.Hold(stored.Key)
		// A job can wait in a pool for dead_retention.
		if inUse && time.Until(time.UnixMilli(stored.Expires)) > s.Settings.DeadRetention {
			return stored, release, nil
		}
		release()
	}
	if stored, err = s.put(ctx, base, place); err != nil {
		return stored, nil, fmt.Errorf("cannot store the repository: %w", err)
	}
	release, _ = s.Stored.Hold(stored.Key)
	_ = home.WriteFile(note, marshal.Pack(stored)) // or else the next job stores it again
	return stored, release, nil
}

func (s *Service) put(ctx context.Context, base *worktree.Base, place blob.Place) (codec.Body, error) {
	pack, err := os.Open(base.Pack())
	if err != nil {
		return codec.Body{}, err
	}
	defer func() { _ = pack.Close() }()
	stat, err := pack.Stat()
	if err != nil {
		return codec.Body{}, err
	}
	if err := s.Stored.Reserve(ctx, stat.Size()); err != nil {
		return codec.Body{}, err
	}
	return s.Blobs.Put(ctx, place, pack, blob.Options{Keep: s.Settings.KeepBodies()})
}
