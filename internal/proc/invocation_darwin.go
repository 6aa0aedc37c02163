package proc

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// readInvocation parses kern.procargs2: the number of arguments, the program's
// path, padding, the arguments, and the environment up to an empty string.
func readInvocation(pid int) (Invocation, error) {
	const countBytes = 4
	block, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil {
		return Invocation{}, err
	}
	if len(block) < countBytes {
		return Invocation{}, fmt.Errorf("process %d has no arguments", pid)
	}
	count := int(binary.NativeEndian.Uint32(block))
	program, rest, _ := strings.Cut(string(block[countBytes:]), "\x00")
	texts := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	count = min(count, len(texts))
	env := texts[count:]
	if end := slices.Index(env, ""); end >= 0 {
		env = env[:end]
	}
	return Invocation{Program: program, Args: texts[:count], Env: env}, nil
}
