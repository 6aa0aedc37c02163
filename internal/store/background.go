package store

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/internal/journal"
)

// SyncInBackground makes durable the changes that no caller waits for, until ctx ends.
//
// Each round syncs what the round before it wrote. Under load a start has mostly
// done that already, so this adds few syncs.
func (s *Store) SyncInBackground(ctx context.Context) {
	const interval = 25 * time.Millisecond
	var written journal.Mark
	for {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
		}
		syncErr := s.syncTo(written)
		latest, writeErr := s.flush()
		if err := errors.Join(syncErr, writeErr); err != nil {
			s.log.Error("cannot sync the job store", "error", err)
		}
		if latest > written {
			written = latest
			s.changed.Notify()
		}
	}
}
