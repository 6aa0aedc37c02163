package shipping

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/job"
)

const (
	// maxIdle is how many bodies are kept open between reads, and idleFor is for how long.
	maxIdle = 8
	idleFor = 10 * time.Second
	// pieceTimeout is how long a read waits for one piece, as through an outage.
	pieceTimeout = time.Minute
)

// openBodies keeps bodies open between reads. Callers read a body in many small requests,
// and each would otherwise fetch its piece again, and none would read ahead.
type openBodies struct {
	blobs *blob.Store

	mu      sync.Mutex  // no other lock is taken under it
	idle    []*openBody // the least recently used first
	closed  bool
	closing sync.WaitGroup
}

type openBody struct {
	*blob.Reader
	place  blob.Place
	ref    blob.Ref
	cancel context.CancelFunc
	expiry *time.Timer // runs while it is idle
}

// take returns a body that nobody else is reading.
func (o *openBodies) take(ctx context.Context, place blob.Place, ref blob.Ref) (*openBody, error) {
	o.mu.Lock()
	i := slices.IndexFunc(o.idle, func(b *openBody) bool { return b.place == place && b.ref == ref })
	if i >= 0 {
		b := o.idle[i]
		b.expiry.Stop()
		o.idle = slices.Delete(o.idle, i, i+1)
		o.mu.Unlock()
		return b, nil
	}
	o.mu.Unlock()
	lasting, cancel := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cancel)()
	reader, err := o.blobs.Open(lasting, place, ref)
	if err != nil {
		cancel()
		return nil, err
	}
	return &openBody{Reader: reader, place: place, ref: ref, cancel: cancel}, nil
}

// giveBack keeps a body for the next read.
func (o *openBodies) giveBack(b *openBody) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.idle = append(o.idle, b)
	b.expiry = time.AfterFunc(idleFor, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.drop(b)
	})
	if len(o.idle) > maxIdle || o.closed {
		o.drop(o.idle[0])
	}
}

// drop closes a body if it is idle. The caller holds the lock.
func (o *openBodies) drop(b *openBody) {
	if i := slices.Index(o.idle, b); i >= 0 {
		o.idle = slices.Delete(o.idle, i, i+1)
		b.expiry.Stop()
		o.closing.Go(b.close)
	}
}

func (o *openBodies) close() {
	o.mu.Lock()
	o.closed = true
	for len(o.idle) > 0 {
		o.drop(o.idle[0])
	}
	o.mu.Unlock()
	o.closing.Wait()
}

func (b *openBody) close() {
	b.cancel()
	_ = b.Close() // it has no error to give
}

// bodyReader is an io.ReaderAt of the body of a job's result.
type bodyReader struct {
	ctx   context.Context // kept here because ReadAt takes none
	open  *openBodies
	place blob.Place
	ref   blob.Ref
	rec   job.Record
}

func (r *bodyReader) ReadAt(p []byte, offset int64) (n int, err error) {
	body, err := r.open.take(r.ctx, r.place, r.ref)
	if err != nil {
		return 0, r.explain(err)
	}
	stopWatching := context.AfterFunc(r.ctx, body.cancel)
	timeout := time.AfterFunc(pieceTimeout, body.cancel)
	_, err = body.Seek(offset, io.SeekStart)
	for n < len(p) && err == nil {
		var read int
		read, err = body.Read(p[n:])
		n += read
		timeout.Reset(pieceTimeout)
	}
	timeout.Stop()
	if stopWatching() && err == nil {
		r.open.giveBack(body)
		return n, nil
	}
	body.close()
	return n, r.explain(err)
}

// explain says that the runner may still have what the server does not give.
func (r *bodyReader) explain(err error) error {
	if codec.NotFound.Is(err) || codec.PermissionDenied.Is(err) {
		return onRunner(r.rec, err.Error())
	}
	return err
}
