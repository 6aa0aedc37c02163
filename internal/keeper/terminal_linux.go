package keeper

import "golang.org/x/sys/unix"

const (
	getTermios = unix.TCGETS
	// longestTerminalLine is the kernel's N_TTY_BUF_SIZE, minus one for the newline.
	longestTerminalLine = 4095
)
