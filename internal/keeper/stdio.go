package keeper

import (
	"errors"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/screen"
)

// stdio is both ends of a process's standard streams.
type stdio struct {
	in, out       *os.File // the process's; a nil in is empty
	feed, drained *os.File // the keeper's; a nil feed takes no input
	script        *os.File // what to feed first, if anything
}

// Window is the size of a terminal.
type Window struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// usualWindow is wide, so that programs which wrap their output seldom do.
var usualWindow = Window{Rows: screen.DefaultRows, Cols: screen.DefaultCols}

func openStdio(s *Spawn) (streams stdio, err error) {
	defer func() {
		if err != nil {
			streams.closeTheirs()
			streams.closeOurs()
		}
	}()
	if s.Stdin != "" {
		if streams.script, err = os.Open(s.Stdin); err != nil {
			return streams, err
		}
	}
	if s.PTY {
		err = streams.openTerminal()
		return streams, err
	}
	// One pipe for both streams keeps them in the order written.
	if streams.drained, streams.out, err = os.Pipe(); err == nil && s.OpenStdin {
		streams.in, streams.feed, err = os.Pipe()
	} else {
		streams.in = streams.script
		streams.script = nil
	}
	return streams, err
}

// openTerminal gives feeding and draining a descriptor each, so that the end of
// one does not hang up on the process.
func (s *stdio) openTerminal() error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer func() { _ = master.Close() }()
	s.in = slave
	s.out = slave
	fd := master.Fd()
	for _, end := range []**os.File{&s.feed, &s.drained} {
		copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		// Only a descriptor that is non-blocking by now goes into Go's poller.
		err = unix.SetNonblock(copied, true)
		*end = os.NewFile(uintptr(copied), "terminal")
		if err != nil {
			return err
		}
	}
	return nil
}

func resize(terminal *os.File, window Window) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	failed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: window.Rows, Col: window.Cols})
	})
	return errors.Join(err, failed)
}

func (s *stdio) closeTheirs() { closeFiles(s.in, s.out) }
func (s *stdio) closeOurs()   { closeFiles(s.feed, s.drained, s.script) }

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // it may be nil, or the same as another
	}
}
