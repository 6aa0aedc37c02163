// Package nofollow opens absolute paths, and fails if any part of one is a symbolic link.
//
// A job in a sandbox can swap a link into a path after that has been checked. With these
// functions, what is read or written is the file with the name that was checked, or nothing.
package nofollow

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Open opens a file for reading. It does not wait for a FIFO's writer.
func Open(path string) (*os.File, error) {
	fd, err := inFolder(filepath.Dir(path), func(folder int) (int, error) {
		return unix.Openat(folder, filepath.Base(path), unix.O_RDONLY|unix.O_NONBLOCK|flags, 0)
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// Readlink returns the target of the link that is the last part of path.
func Readlink(path string) (string, error) {
	target := make([]byte, unix.PathMax)
	size, err := inFolder(filepath.Dir(path), func(folder int) (int, error) {
		return unix.Readlinkat(folder, filepath.Base(path), target)
	})
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: path, Err: err}
	}
	return string(target[:size]), nil
}

// OpenFolder opens a folder. A Root follows links below itself, so give it only names without a slash.
func OpenFolder(path string) (*os.Root, error) { return openRoot(path, false) }

// MakeFolder is OpenFolder, but first makes the folders that are missing.
func MakeFolder(path string) (*os.Root, error) { return openRoot(path, true) }

// openRoot opens the path twice and compares, because a Root cannot be made from a descriptor.
func openRoot(path string, create bool) (*os.Root, error) {
	fd, err := openFolder(path, create)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	folder := os.NewFile(uintptr(fd), path)
	defer func() { _ = folder.Close() }()
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	want, wantErr := folder.Stat()
	got, gotErr := root.Stat(".")
	if err = errors.Join(wantErr, gotErr); err == nil && !os.SameFile(want, got) {
		err = &fs.PathError{Op: "open", Path: path, Err: unix.ELOOP}
	}
	if err != nil {
		_ = root.Close()
		return nil, err
	}
	return root, nil
}

// MetLink reports whether an error is that of a link, or of a file where a folder should be.
func MetLink(err error) bool { return errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) }

const flags = unix.O_NOFOLLOW | unix.O_CLOEXEC

// inFolder calls use with a descriptor of a folder.
func inFolder(path string, use func(folder int) (int, error)) (int, error) {
	folder, err := openFolder(path, false)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(folder) }()
	return use(folder)
}

// openFolder goes down a path one folder at a time, and returns a descriptor of the last.
func openFolder(path string, create bool) (int, error) {
	folder, err := unix.Open("/", searchOnly|flags, 0)
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := folder
		folder, err = unix.Openat(parent, name, searchOnly|flags, 0)
		if create && errors.Is(err, unix.ENOENT) {
			if err = unix.Mkdirat(parent, name, 0o777); err == nil || errors.Is(err, unix.EEXIST) {
				folder, err = unix.Openat(parent, name, searchOnly|flags, 0)
			}
		}
		_ = unix.Close(parent)
	}
	return folder, err
}
