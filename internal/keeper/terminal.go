package keeper

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Window is the size of a terminal.
type Window struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// defaultWindow is wide, so that programs seldom wrap their output.
var defaultWindow = Window{Rows: screen.DefaultRows, Cols: screen.DefaultCols}

// The control characters with which a terminal edits its current line.
const (
	ctrlC     = 3
	ctrlD     = 4
	ctrlU     = 21
	backspace = 127
)

// CheckTerminalInput refuses a stdin_file that has a line too long for a terminal.
func CheckTerminalInput(script string) error {
	_, err := lineLengthAfter(0, []byte(script))
	return err
}

// lineLengthAfter returns the length of a terminal's unfinished line after data
// is typed, given its length before. It fails if a line gets too long, because a
// terminal in canonical mode would silently drop the rest of that line.
func lineLengthAfter(length int, data []byte) (int, error) {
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

// isCanonical reports whether a terminal passes its input on in whole lines.
func isCanonical(terminal *os.File) (canonical bool) {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // fails only for a closed terminal, which refuses input anyway
		modes, err := unix.IoctlGetTermios(int(fd), getTermios)
		canonical = err == nil && modes.Lflag&unix.ICANON != 0
	})
	return canonical
}

func setWindow(terminal *os.File, window Window) error {
	raw, err := terminal.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: window.Rows, Col: window.Cols})
	})
	return errors.Join(err, controlErr)
}
