package cli

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

var errStdoutClosed = codec.InvalidArgument.Errorf("stdout is closed, so nothing was consumed; to discard results on purpose, use `jobcar inbox >/dev/null` in a shell")

// stdoutIsClosed reports whether the program was started without a stdout.
//
// The Go runtime fills the gap with /dev/null, which it opens for reading and
// writing. A shell's >/dev/null, which discards on purpose, opens it for writing only.
func stdoutIsClosed() bool {
	flags, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE != unix.O_RDWR {
		return false
	}
	stdout, _ := os.Stdout.Stat() // SameFile is false for a nil
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(stdout, null)
}
