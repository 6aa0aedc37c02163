package runner

import (
	"context"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/store"
)

// HasFiles reports whether the job's files can be read from this home. Those of
// another session's job can, even when its sidecar has left.
func (r *Runner) HasFiles(rec store.Record) bool {
	if !rec.Remote {
		return true
	}
	_, noRing := os.Stat(r.Files(rec).Ring())
	_, nothingKept := os.Stat(r.Files(rec).KeptDir())
	return rec.Status.Ended() && (noRing == nil || nothingKept == nil)
}

// Output returns part of a job's output.
func (r *Runner) Output(rec store.Record, offset, limit int64) (codec.Chunk, error) {
	if rec.Evicted {
		return codec.Chunk{}, evicted(rec.ID)
	}
	chunk, err := ring.Read(r.Files(rec).Ring(), offset, limit)
	chunk.Ended = rec.Status.Ended()
	return chunk, err
}

func evicted(id string) error {
	return codec.NotFound.Errorf("the output of %s was removed to stay under max_disk; `jobcar result %s` still shows its result", id, id)
}

// AwaitOutput returns when the job may have written more than past bytes, when
// it has ended, or when ctx does.
func (r *Runner) AwaitOutput(ctx context.Context, rec store.Record, past int64) {
	id := rec.ID
	r.mu.Lock()
	a := r.active[id]
	link := r.link
	// One that was in a pool may have been started since the caller looked.
	if current, _ := r.store.Get(id); a == nil || rec.Remote && current.Status != rec.Status {
		r.mu.Unlock()
		return
	}
	grown := a.nextChange()
	watch := link != nil && a.phase == running
	r.mu.Unlock()
	if watch {
		link.Watch(id, past)
	} else if chunk, _ := ring.Read(r.dir.Job(id).Ring(), 0, 0); chunk.Size > past {
		return // a function wrote just before this began to listen
	}
	select {
	case <-grown:
	case <-ctx.Done():
	}
}

func (r *Runner) outputGrew(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.active[id]; a != nil {
		a.wakeReaders()
	}
}

func (a *active) nextChange() <-chan struct{} {
	if a.output == nil {
		a.output = make(chan struct{})
	}
	return a.output
}

func (a *active) wakeReaders() {
	if a.output != nil {
		close(a.output)
		a.output = nil
	}
}
