package keeper

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TIOCGETA
	// longestTerminalLine is the kernel's MAX_CANON, minus one for the newline.
	longestTerminalLine = 1023
)
