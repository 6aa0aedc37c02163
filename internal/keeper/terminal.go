package keeper

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
)

// CheckTerminalScript refuses a stdin_file of which a new terminal would drop a part.
func CheckTerminalScript(script string) error {
	_, err := lineAfter(0, []byte(script))
	return err
}

// lineAfter returns the length of a terminal's unfinished line after data is typed
// onto one of the given length. It fails if a terminal that reads whole lines
// would cut one, which that does in silence.
func lineAfter(length int, data []byte) (int, error) {
	const ctrlC, ctrlD, ctrlU, backspace = 3, 4, 21, 127
	for _, b := range data {
		switch b {
		case '\n', '\r', ctrlC, ctrlD, ctrlU:
			length = 0
		case backspace:
			length = max(0, length-1)
		default:
			length++
		}
		if length > longestTerminalLine {
			return 0, codec.InvalidArgument.Errorf("a terminal that reads whole lines drops what is past %d bytes of one, so nothing was written; "+
				"send shorter lines, or use stdin in place of pty", longestTerminalLine)
		}
	}
	return length, nil
}

// readsLines reports whether a terminal is in canonical mode.
func readsLines(terminal *os.File) (canonical bool) {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // a closed one refuses input anyway
		modes, err := unix.IoctlGetTermios(int(fd), getTermios)
		canonical = err == nil && modes.Lflag&unix.ICANON != 0
	})
	return canonical
}
