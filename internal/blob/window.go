package blob

import "time"

const (
	// maxWindow is the most pieces of one transfer that are under way at once.
	maxWindow = 8
	// slowPiece is well under the time after which the bus tries an exchange again.
	slowPiece = time.Second
)

// window is how many pieces may be under way. It starts at one, and shrinks when they
// are slow. On a slow link they would otherwise time out behind each other, for ever.
type window struct{ extra int }

func (w *window) size() int { return 1 + w.extra }

// adjust takes note of how long a piece took.
func (w *window) adjust(took time.Duration) {
	if took > slowPiece {
		w.extra /= 2
		return
	}
	w.extra = min(w.extra+1, maxWindow-1)
}

// transfer is one piece on its way to or from the server.
type transfer struct {
	done chan struct{}
	// These may be read once done is closed.
	data []byte
	took time.Duration
	err  error
}

// begin runs move in a goroutine, which the caller must wait for.
func begin(move func() ([]byte, error)) *transfer {
	t := &transfer{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		start := time.Now()
		t.data, t.err = move()
		t.took = time.Since(start)
	}()
	return t
}
