package toolcall

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var errNotJudged = errors.New("it appeared or moved after the files were checked; try again")

// Open opens one of the files that the call was allowed to read, and no other. A running
// job could add a file or swap a link between the check and the read. The call must be compact.
func (c *Call) Open(path string) (*os.File, error) {
	target := RealPath(path)
	if _, judged := slices.BinarySearch(c.Reads, target); !judged {
		return nil, errNotJudged
	}
	// Each step follows no link, so the file that is opened is the one with that name.
	fd, err := unix.Open("/", searchOnly|unix.O_CLOEXEC, 0)
	names := strings.Split(target[1:], "/")
	for i := 0; i < len(names) && err == nil; i++ {
		flags := searchOnly
		if i == len(names)-1 {
			flags = unix.O_RDONLY
		}
		parent := fd
		fd, err = unix.Openat(parent, names[i], flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		_ = unix.Close(parent)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
