package keeper

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TIOCGETA
	// longestTerminalLine is the kernel's MAX_CANON, less the newline.
	longestTerminalLine = 1023
)
