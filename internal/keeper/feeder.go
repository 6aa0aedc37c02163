package keeper

import (
	"io"
	"os"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/notify"
)

// maxUnread bounds the input that is held for a process which does not read it.
const maxUnread = 1 << 20

// feeder writes a process's input in the background, so that nothing waits for
// the process to read.
type feeder struct {
	file     *os.File
	terminal bool
	more     notify.Notifier

	mu      sync.Mutex
	queue   []byte
	unread  int // in the queue, or being written
	midLine bool
	line    int  // the bytes of a terminal's unfinished line
	closed  bool // nothing more is taken; the file closes after the queue
}

func startFeeder(file, script *os.File, terminal bool) *feeder {
	f := &feeder{file: file, terminal: terminal, more: notify.New()}
	go f.run(script)
	return f
}

func (f *feeder) run(script *os.File) {
	var err error
	if script != nil {
		_, err = io.Copy(f.file, script)
		_ = script.Close()
	}
	for last := false; err == nil && !last; {
		<-f.more
		f.mu.Lock()
		data := f.queue
		f.queue = nil
		last = f.closed
		f.mu.Unlock()
		_, err = f.file.Write(data)
		f.mu.Lock()
		f.unread -= len(data)
		f.mu.Unlock()
	}
	if err != nil && f.terminal { // closing could hang up on a process that still runs
		f.refuse()
		return
	}
	f.close()
}

// add queues data, and with eof the end of input.
func (f *feeder) add(data []byte, eof bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return codec.InvalidArgument.Errorf("its stdin has been closed")
	case f.unread+len(data) > maxUnread:
		return codec.ResourceExhausted.Errorf("it has yet to read %d bytes of input, and the limit is %d; nothing was written", f.unread, maxUnread)
	}
	line := 0
	if f.terminal && readsLines(f.file) {
		var err error
		if line, err = lineAfter(f.line, data); err != nil {
			return err
		}
	}
	f.line = line
	if n := len(data); n > 0 {
		f.midLine = data[n-1] != '\n' && data[n-1] != '\r'
	}
	if eof && f.terminal {
		// Ctrl-D means the end only at the start of a line. Elsewhere it sends the line.
		const ctrlD = 4
		f.line = 0
		data = append(data, ctrlD)
		if f.midLine {
			data = append(data, ctrlD)
			f.midLine = false
		}
	}
	f.queue = append(f.queue, data...)
	f.unread += len(data)
	f.closed = eof && !f.terminal
	f.more.Notify()
	return nil
}

func (f *feeder) refuse() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.queue = nil
	f.more.Notify()
}

// close drops what is unread, and cuts short a write that is under way.
func (f *feeder) close() {
	f.refuse()
	_ = f.file.Close() // it may be closed already
}
