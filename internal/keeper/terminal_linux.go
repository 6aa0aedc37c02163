package keeper

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TCGETS
	// longestTerminalLine is the kernel's N_TTY_BUF_SIZE, less the newline.
	longestTerminalLine = 4095
)
