package keeper

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/ring"
	"github.com/jobcar/jobcar/internal/screen"
)

// pipeCapacity is the most that a pipe can hold without privileges.
const pipeCapacity = 1 << 20

// Buffers are shared, because most jobs are silent most of the time.
var buffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// drain empties a job's pipe into its ring, for as long as anything holds the
// other end. It goes on when the ring cannot be written, so as not to block the job.
type drain struct {
	announce func()
	pipe     *os.File
	raw      syscall.RawConn
	finished chan struct{} // closed when the pipe has been let go
	size     atomic.Int64  // the ring's, for those who must not wait for a write

	mu      sync.Mutex
	ring    *ring.Writer
	ended   bool
	watched bool
	dropped int64
	failure error
	// awaited closes found at the first line that it matches.
	awaited *screen.Matcher
	found   chan struct{}
}

func newDrain(w *ring.Writer, announce func()) *drain { return &drain{ring: w, announce: announce} }

// resume goes on with a ring that an earlier drain has written.
func (d *drain) resume(w *ring.Writer) {
	d.ring = w
	d.size.Store(w.Size())
}

// open begins to drain a pipe, and calls done at its end. One before must have been closed.
func (d *drain) open(pipe *os.File, done func()) {
	d.pipe = pipe
	d.ended = false
	d.raw, _ = pipe.SyscallConn() // fails only for a nil file
	finished := make(chan struct{})
	d.finished = finished
	go func() {
		defer close(finished)
		d.run()
		done()
	}()
}

// close stores what is in the pipe, and lets go of it whoever has the other end.
func (d *drain) close() {
	d.flush()
	_ = d.pipe.Close() // run may have
	<-d.finished
}

// The output of a process may still be on its way when it exits, as through
// `exec > >(tee log)`. Its end is awaited for so long, since the last of it and in all.
const quietPatience, totalPatience = time.Second, 3 * time.Second

// awaitEnd stores the rest of an exited process's output, and reports false if
// something keeps the pipe open.
func (d *drain) awaitEnd() (ended bool) {
	if d.flush() {
		return true
	}
	const step = 100 * time.Millisecond
	began := time.Now()
	size := d.size.Load()
	grewAt := began
	for time.Since(grewAt) < quietPatience && time.Since(began) < totalPatience {
		select {
		case <-d.finished:
			return true
		case <-time.After(step):
		}
		if now := d.size.Load(); now != size {
			size = now
			grewAt = time.Now()
		}
	}
	return d.flush()
}

// expect returns a channel that is closed when a line from now on matches.
func (d *drain) expect(pattern *regexp.Regexp) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.awaited = &screen.Matcher{Pattern: pattern}
	d.found = make(chan struct{})
	return d.found
}

func (d *drain) run() {
	// Each pipeful is a read of its own, so that a flood cannot hold up close.
	for empty, ended := false, false; !ended; {
		if d.raw.Read(func(fd uintptr) bool {
			empty, ended = d.pump(fd)
			return ended || !empty
		}) != nil {
			break
		}
	}
	_ = d.pipe.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.ring.Close()
}

// flush stores all that is in the pipe now, and reports whether that was the end.
func (d *drain) flush() (ended bool) {
	if d.raw.Control(func(fd uintptr) { _, ended = d.pump(fd) }) != nil {
		return true // run has closed it
	}
	return ended
}

// pump moves at most one pipeful, so that a leftover process which never stops
// writing cannot hold up flush.
func (d *drain) pump(fd uintptr) (empty, ended bool) {
	buffer := buffers.Get().(*[256 << 10]byte)
	defer buffers.Put(buffer)
	d.mu.Lock()
	defer d.mu.Unlock()
	for moved := 0; moved < pipeCapacity && !d.ended; {
		n, err := syscall.Read(int(fd), buffer[:])
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return true, false
		case errors.Is(err, syscall.EINTR):
		case n <= 0:
			d.ended = true
		default:
			d.store(buffer[:n])
			moved += n
		}
	}
	return d.ended, d.ended
}

func (d *drain) store(p []byte) {
	if n, err := d.ring.Write(p); err != nil {
		d.dropped = d.dropped + int64(len(p)-n)
		d.failure = err
	}
	d.size.Store(d.ring.Size())
	if d.awaited != nil {
		if _, _, found := d.awaited.Find(p); found {
			close(d.found)
			d.awaited = nil
		}
	}
	if d.watched {
		d.watched = false
		go d.announce()
	}
}

// watch announces once that the ring has grown past the given size.
func (d *drain) watch(past int64) {
	d.mu.Lock()
	grown := d.ring.Size() > past
	d.watched = d.watched || !grown
	d.mu.Unlock()
	if grown {
		d.announce()
	}
}

// loss describes output that could not be stored, if there was any.
func (d *drain) loss() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure == nil {
		return ""
	}
	return fmt.Sprintf("%d bytes of output could not be stored: %v", d.dropped, d.failure)
}
