package runner

import (
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/watch"
)

// progress is the output of a worker's task, and the watch on it. For a process the keeper
// has both.
type progress struct {
	path     string
	capacity int64
	watcher  *watch.Watcher
	log      *slog.Logger
	wake     func() // tells those who follow the output

	// mu may be held while the watcher's lock is taken. The runner's is not held with it.
	mu      sync.Mutex
	closed  bool
	midLine bool // the output does not end in a newline
}

// newProgress is called with the runner's lock held.
func (r *Runner) newProgress(rec *job.Record) *progress {
	id := rec.ID
	p := &progress{path: r.files(*rec).Ring(), capacity: int64(r.cfg.Settings.MaxOutput), log: r.cfg.Log, wake: func() { r.table.Wake(id) }}
	p.watcher = watch.New(false, func(e watch.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.closed() {
			return
		}
		if err := r.storeWatchEvents(keeper.Report{ID: id, WatchEvents: []watch.Event{e}}); err != nil {
			r.cfg.Log.Error("cannot record a job's event", "job", id, "error", err)
		}
	})
	_ = p.watcher.Set(watchOf(rec.Spec)) // the start has checked the pattern
	return p
}

// whileOpen calls write unless the task has ended, and keeps the end waiting meanwhile.
func (p *progress) whileOpen(write func()) (open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		write()
	}
	return !p.closed
}

// add appends to the output. The file is open only meanwhile, since a sidecar may have
// more tasks than descriptors.
func (p *progress) add(text string) {
	if text == "" {
		return
	}
	p.whileOpen(func() {
		output := ring.Resume(p.path, p.capacity)
		_, err := output.Write([]byte(text))
		if err := errors.Join(err, output.Close()); err != nil { // as for a process, the job goes on
			p.log.Warn("cannot store a task's output", "error", err)
			return
		}
		p.watcher.Write([]byte(text), output.Size())
		p.midLine = !strings.HasSuffix(text, "\n")
	})
	p.wake()
}

// addLine adds text on a line of its own, unless it is empty.
func (p *progress) addLine(text string) {
	if text == "" {
		return
	}
	p.whileOpen(func() {
		if p.midLine {
			text = "\n" + text
		}
	})
	p.add(strings.TrimSuffix(text, "\n") + "\n")
}

// close stores the events that the watch has held back, which takes the runner's lock.
func (p *progress) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.watcher.Close()
}
