package service

import (
	"os"
	"strconv"
)

// withShortName calls use with a short path to dir. It writes nothing, so it works in a sandbox.
func withShortName(dir string, use func(short string) error) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return use("/proc/self/fd/" + strconv.Itoa(int(file.Fd())))
}
