package keeper

import (
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// stdio holds both ends of a process's standard streams.
type stdio struct {
	childIn   *os.File // the process's stdin; nil for /dev/null
	childOut  *os.File // its stdout and stderr
	keeperIn  *os.File // where the keeper writes input; nil if the process takes none
	keeperOut *os.File // where the keeper reads output
	stdinFile *os.File // what to write to keeperIn first; may be nil
}

func openStdio(s *Spawn) (stdio, error) {
	var streams stdio
	if err := streams.open(s); err != nil {
		streams.closeChildEnds()
		streams.closeKeeperEnds()
		return stdio{}, err
	}
	return streams, nil
}

func (s *stdio) open(spawn *Spawn) (err error) {
	if spawn.Stdin != "" {
		if s.stdinFile, err = os.Open(spawn.Stdin); err != nil {
			return err
		}
	}
	if spawn.PTY {
		return s.openTerminal()
	}
	// One pipe for stdout and stderr keeps them in the order written.
	if s.keeperOut, s.childOut, err = os.Pipe(); err != nil {
		return err
	}
	if spawn.OpenStdin {
		s.childIn, s.keeperIn, err = os.Pipe()
		return err
	}
	// No input follows the file, so the process can read the file itself.
	s.childIn = s.stdinFile
	s.stdinFile = nil
	return nil
}

// openTerminal gives input and output a descriptor each, so that closing one
// does not hang up the process.
func (s *stdio) openTerminal() error {
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	defer func() { _ = master.Close() }()
	s.childIn = slave
	s.childOut = slave
	fd := master.Fd()
	if s.keeperIn, err = dupNonblocking(fd); err != nil {
		return err
	}
	s.keeperOut, err = dupNonblocking(fd)
	return err
}

// dupNonblocking duplicates a terminal's descriptor. os.NewFile uses Go's poller
// only for a descriptor that is already non-blocking.
func dupNonblocking(fd uintptr) (*os.File, error) {
	dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(dup, true); err != nil {
		_ = unix.Close(dup)
		return nil, err
	}
	return os.NewFile(uintptr(dup), "terminal"), nil
}

func (s *stdio) closeChildEnds()  { closeFiles(s.childIn, s.childOut) }
func (s *stdio) closeKeeperEnds() { closeFiles(s.keeperIn, s.keeperOut, s.stdinFile) }

func closeFiles(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // it may be nil, or the same as another
	}
}
