package keeper

import (
	"io"
	"os"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/notify"
)

// maxUnread limits the input that is buffered for a process that does not read it.
const maxUnread = 1 << 20

func errStdinClosed() error { return codec.InvalidArgument.Errorf("its stdin has been closed") }

// inputWriter writes a process's input from its own goroutine, so that nothing
// else waits for the process to read.
type inputWriter struct {
	file     *os.File
	terminal bool
	wake     notify.Notifier

	mu      sync.Mutex
	queue   []byte
	unread  int  // bytes that are queued or being written
	midLine bool // the last byte queued did not end a line
	lineLen int  // the length of a terminal's unfinished line
	closed  bool // no more input is accepted; the file is closed once the queue is written
}

// startInputWriter writes stdinFile, which may be nil, and then whatever is added.
func startInputWriter(file, stdinFile *os.File, terminal bool) *inputWriter {
	w := &inputWriter{file: file, terminal: terminal, wake: notify.New()}
	go func() {
		if err := w.run(stdinFile); err != nil && terminal {
			w.discard() // closing a terminal could hang up a process that is still running
		} else {
			w.close()
		}
	}()
	return w
}

// run returns at the end of the input, or when a write fails.
func (w *inputWriter) run(stdinFile *os.File) error {
	if stdinFile != nil {
		_, err := io.Copy(w.file, stdinFile)
		_ = stdinFile.Close()
		if err != nil {
			return err
		}
	}
	for {
		<-w.wake
		w.mu.Lock()
		data := w.queue
		last := w.closed
		w.queue = nil
		w.mu.Unlock()

		_, err := w.file.Write(data)

		w.mu.Lock()
		w.unread -= len(data)
		w.mu.Unlock()
		if err != nil || last {
			return err
		}
	}
}

// add queues data, followed by the end of input if eof is set.
func (w *inputWriter) add(data []byte, eof bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return errStdinClosed()
	}
	if w.unread+len(data) > maxUnread {
		return codec.ResourceExhausted.Errorf("it has yet to read %d bytes of input, and the limit is %d; nothing was written", w.unread, maxUnread)
	}
	lineLen := 0
	if w.terminal && isCanonical(w.file) {
		var err error
		if lineLen, err = lineLengthAfter(w.lineLen, data); err != nil {
			return err
		}
	}
	w.lineLen = lineLen
	if n := len(data); n > 0 {
		w.midLine = data[n-1] != '\n' && data[n-1] != '\r'
	}
	if eof && w.terminal {
		// A terminal stays open, and gets Ctrl-D. That means end of input only at the
		// start of a line. Elsewhere it just sends the line, so two are needed.
		data = append(data, ctrlD)
		if w.midLine {
			data = append(data, ctrlD)
		}
		w.midLine = false
		w.lineLen = 0
	}
	w.queue = append(w.queue, data...)
	w.unread += len(data)
	w.closed = eof && !w.terminal
	w.wake.Notify()
	return nil
}

// discard drops the queued input, and refuses any more.
func (w *inputWriter) discard() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.queue = nil
	w.wake.Notify()
}

// close discards the input and closes the file, which interrupts a write in progress.
func (w *inputWriter) close() {
	w.discard()
	_ = w.file.Close() // it may be closed already
}
