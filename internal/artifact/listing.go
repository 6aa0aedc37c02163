package artifact

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
)

// maxNameBytes is the longest path under $JOBCAR_ARTIFACTS that is kept. macOS opens no longer one.
const maxNameBytes = 1024

var errLink = errors.New("is a link, and was not read")

// inode identifies a file, whichever of its names is used.
type inode struct{ device, number uint64 }

func inodeOf(stat fs.FileInfo) (id inode, names uint64) {
	sys := stat.Sys().(*syscall.Stat_t)
	return inode{uint64(sys.Dev), sys.Ino}, uint64(sys.Nlink) //nolint:unconvert // these types differ between systems
}

// listing is the regular files under a job's $JOBCAR_ARTIFACTS, in the order of their names.
type listing struct {
	root    *os.Root
	paths   []string
	names   map[inode]uint64 // how many of a file's names are in the folder, if it has several
	leftOut []codec.LeftOut
	room    int // for further entries of any kind; negative once one has not fitted
}

// list reads a folder, up to maxEntries. The caller closes the listing's root.
func list(dir string, maxEntries int) (*listing, error) {
	root, err := os.OpenRoot(dir + "/.") // opening a FIFO that has taken its place would block
	if err != nil {
		return nil, err
	}
	// Nothing in a Root leads outside it, but the folder itself could be a link.
	opened, openedErr := root.Stat(".")
	named, namedErr := os.Lstat(dir)
	if openedErr != nil || namedErr != nil || !os.SameFile(opened, named) {
		return nil, errors.Join(errLink, root.Close())
	}
	l := &listing{root: root, names: map[inode]uint64{}, room: maxEntries}
	l.addFolder(".")
	return l, nil
}

func (l *listing) addFolder(dir string) {
	folder, err := l.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		l.leaveOut(dir, unreadable(err))
		return
	}
	names, err := folder.Readdirnames(0)
	_ = folder.Close()
	if err != nil {
		l.leaveOut(dir, unreadable(err))
	}
	slices.Sort(names)
	for _, name := range names {
		if l.room--; l.room < 0 {
			return
		}
		l.add(path.Join(dir, name))
	}
}

func (l *listing) add(name string) {
	stat, err := l.root.Lstat(name)
	switch {
	case err != nil:
		l.leaveOut(name, unreadable(err))
	case len(name) > maxNameBytes:
		l.leaveOut(name, fmt.Errorf("has a path of over %d bytes", maxNameBytes))
	case stat.IsDir():
		l.addFolder(name)
	case stat.Mode()&fs.ModeSymlink != 0:
		l.leaveOut(name, errLink)
	case !stat.Mode().IsRegular():
		l.leaveOut(name, errNotRegular)
	default:
		l.paths = append(l.paths, name)
		if id, names := inodeOf(stat); names > 1 {
			l.names[id]++
		}
	}
}

func (l *listing) leaveOut(name string, reason error) {
	l.leftOut = append(l.leftOut, codec.LeftOut{Name: asText(name), Reason: reason.Error()})
}

// open opens a listed file. It checks the file again, since a leftover process may have replaced it.
func (l *listing) open(name string) (*os.File, fs.FileInfo, error) {
	file, err := l.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, unreadable(err)
	}
	stat, err := file.Stat()
	if err == nil && !stat.Mode().IsRegular() {
		err = errNotRegular
	}
	if err == nil {
		if id, names := inodeOf(stat); names > max(1, l.names[id]) {
			err = errors.New("is a link to a file outside the folder, and was not read; copy it instead")
		}
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, stat, nil
}

var errNotRegular = errors.New("is not a regular file, and was not read")

func unreadable(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot be read: %w", err)
}

// asText writes the bytes of a name that are not UTF-8 as %XX, since JSON cannot hold them.
func asText(name string) string {
	var text strings.Builder
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&text, "%%%02X", name[0])
		} else {
			text.WriteString(name[:size])
		}
		name = name[size:]
	}
	return text.String()
}
