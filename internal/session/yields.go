package session

import (
	"log/slog"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
)

// Yields keeps a session's latest yield: the answer that an agent has given so far. A
// result that is delivered afterwards supersedes it, since it was made without that result.
type Yields struct {
	file string
	log  *slog.Logger

	// mu is taken after the inbox's lock, and is held while the file is written.
	mu         sync.Mutex
	latest     artifact.Yield
	deliveries uint64
}

func loadYields(file string, log *slog.Logger) *Yields {
	latest, err := artifact.ReadYield(file)
	if err != nil {
		log.Error("cannot read a yield", "error", err)
	}
	return &Yields{file: file, log: log, latest: latest}
}

// Deliveries returns a count that goes up whenever one of the session's results moves.
func (y *Yields) Deliveries() uint64 {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.deliveries
}

// Set stores a yield, unless a result has moved since Deliveries returned the given
// count. Nothing would then supersede it, so the caller must look at the session again.
func (y *Yields) Set(yield artifact.Yield, deliveries uint64) (stored bool, err error) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.deliveries != deliveries {
		return false, nil
	}
	if err := artifact.WriteYield(y.file, yield); err != nil {
		y.latest = artifact.Yield{}
		return false, err
	}
	y.latest = yield
	return true, nil
}

// State returns the state of the latest yield if that was made in the given epoch, or else nil.
func (y *Yields) State(inEpoch uint64) *codec.YieldState {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.latest.Epoch != inEpoch {
		return nil
	}
	return new(y.latest.State)
}

func (y *Yields) supersede() {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.deliveries++
	if y.latest.State != codec.Final && y.latest.State != codec.Held {
		return
	}
	y.latest.State = codec.Superseded
	y.latest.Data = ""
	if err := artifact.WriteYield(y.file, y.latest); err != nil {
		y.log.Warn("a superseded yield was dropped", "error", err)
	}
}
