package proc

import (
	"errors"
	"os"
	"strconv"
	"strings"
)

func readInvocation(pid int) (Invocation, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	program, programErr := os.Readlink(dir + "/exe")
	args, argsErr := os.ReadFile(dir + "/cmdline")
	env, envErr := os.ReadFile(dir + "/environ")
	return Invocation{
		Program: strings.TrimSuffix(program, " (deleted)"), // as after an upgrade
		Args:    strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00"),
		Env:     strings.FieldsFunc(string(env), func(r rune) bool { return r == 0 }),
	}, errors.Join(programErr, argsErr, envErr)
}
