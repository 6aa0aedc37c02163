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
	"github.com/jobcar/jobcar/internal/watch"
)

const (
	// pipeCapacity is the most that an unprivileged process can make a pipe hold.
	pipeCapacity   = 1 << 20
	readBufferSize = 256 << 10
)

// readBuffers are shared between jobs, because most jobs are silent most of the time.
var readBuffers = sync.Pool{New: func() any { return new([readBufferSize]byte) }}

// drain copies a job's output from its pipe to its ring, until every process has
// closed the pipe. If the ring cannot be written, it drops the output rather than
// block the job.
type drain struct {
	onOutput func()         // see watch
	watcher  *watch.Watcher // is shown all output; set before open
	pipe     *os.File
	raw      syscall.RawConn
	finished chan struct{} // closed once the pipe has been closed
	size     atomic.Int64  // the ring's size, readable without waiting for a write

	mu       sync.Mutex
	ring     *ring.Writer
	mask     *outputMask // nil unless the job has secrets
	eof      bool
	watched  bool  // call onOutput after the next write
	dropped  int64 // bytes that could not be stored
	writeErr error // why not
	// matched is closed at the first line that matcher accepts. See expect.
	matcher *screen.Matcher
	matched chan struct{}
}

func newDrain(w *ring.Writer, onOutput func()) *drain { return &drain{ring: w, onOutput: onOutput} }

// resume makes the drain append to a ring that already has output. Call it before open.
func (d *drain) resume(w *ring.Writer) {
	d.ring = w
	d.size.Store(w.Size())
}

// open starts draining a pipe, and calls done when that ends. A daemon's drain
// is opened once for each of its processes, and must be closed in between.
func (d *drain) open(pipe *os.File, done func()) {
	d.pipe = pipe
	d.eof = false
	d.raw, _ = pipe.SyscallConn() // fails only for a nil file
	finished := make(chan struct{})
	d.finished = finished
	go func() {
		defer close(finished)
		d.run()
		done()
	}()
}

// close stores what is in the pipe and closes it, even if a process could still write to it.
func (d *drain) close() {
	d.flush()
	_ = d.pipe.Close() // run may have closed it already
	<-d.finished
}

// Output can still be on its way when a process exits, for example through
// `exec > >(tee log)`. So the keeper waits for the pipe to close, but gives up
// after eofQuietTimeout without output, or eofTotalTimeout in all.
const (
	eofQuietTimeout = time.Second
	eofTotalTimeout = 3 * time.Second
)

// awaitEOF stores the rest of an exited process's output. It returns false if
// another process keeps the pipe open.
func (d *drain) awaitEOF() bool {
	if d.flush() {
		return true
	}
	const checkInterval = 100 * time.Millisecond
	began := time.Now()
	lastOutput := began
	lastSize := d.size.Load()
	for time.Since(lastOutput) < eofQuietTimeout && time.Since(began) < eofTotalTimeout {
		select {
		case <-d.finished:
			return true
		case <-time.After(checkInterval):
		}
		if size := d.size.Load(); size != lastSize {
			lastSize = size
			lastOutput = time.Now()
		}
	}
	eof := d.flush()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.storeHeld()
	return eof
}

// expect returns a channel that is closed when a later line of output matches the pattern.
func (d *drain) expect(pattern *regexp.Regexp) <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.matcher = &screen.Matcher{Pattern: pattern}
	d.matched = make(chan struct{})
	return d.matched
}

func (d *drain) run() {
	for eof := false; !eof; {
		// RawConn.Read waits in Go's poller while the callback returns false. Closing
		// the pipe waits for the callback, so that copies only one pipeful at a time.
		err := d.raw.Read(func(fd uintptr) bool {
			var empty bool
			empty, eof = d.copyAvailable(fd)
			return eof || !empty
		})
		if err != nil {
			break // close was called
		}
	}
	_ = d.pipe.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.storeHeld()
	_ = d.ring.Close()
}

// flush stores what is in the pipe now, and reports whether the output has ended.
func (d *drain) flush() (eof bool) {
	if err := d.raw.Control(func(fd uintptr) { _, eof = d.copyAvailable(fd) }); err != nil {
		return true // run has closed the pipe
	}
	return eof
}

// copyAvailable copies from the pipe to the ring without blocking. It stops after
// one pipeful, so that flush returns even if a leftover process never stops writing.
func (d *drain) copyAvailable(fd uintptr) (empty, eof bool) {
	buffer := readBuffers.Get().(*[readBufferSize]byte)
	defer readBuffers.Put(buffer)
	d.mu.Lock()
	defer d.mu.Unlock()
	for copied := 0; copied < pipeCapacity && !d.eof; {
		n, err := syscall.Read(int(fd), buffer[:])
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return true, false
		case errors.Is(err, syscall.EINTR):
			continue
		case n <= 0: // a terminal reports its end as an error
			d.eof = true
			d.storeHeld()
		case d.mask != nil:
			d.storeMasked(buffer[:n])
			copied += n
		default:
			d.store(buffer[:n])
			copied += n
		}
	}
	return d.eof, d.eof
}

// store appends to the ring, and wakes whoever waits for output. The caller holds d.mu.
func (d *drain) store(p []byte) {
	if len(p) == 0 {
		return
	}
	if n, err := d.ring.Write(p); err != nil {
		d.dropped += int64(len(p) - n)
		d.writeErr = err
	}
	d.watcher.Write(p, d.ring.Size())
	d.size.Store(d.ring.Size())
	if d.matcher != nil {
		if _, _, found := d.matcher.Find(p); found {
			close(d.matched)
			d.matcher = nil
		}
	}
	if d.watched {
		d.watched = false
		go d.onOutput() // it takes keeper.mu, and may block on the sidecar
	}
}

// watch calls onOutput once: now if the ring is larger than past, or else after the next write.
func (d *drain) watch(past int64) {
	d.mu.Lock()
	grown := d.ring.Size() > past
	if !grown {
		d.watched = true
	}
	d.mu.Unlock()
	if grown {
		d.onOutput()
	}
}

// describeLoss says how much output could not be stored, or returns "" if all of it was.
func (d *drain) describeLoss() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.writeErr == nil {
		return ""
	}
	return fmt.Sprintf("%d bytes of output could not be stored: %v", d.dropped, d.writeErr)
}
