// Package bundle packs a job's input files into one tar archive, and unpacks it.
//
// An archive keeps folders, regular files with their run bit and time, and symbolic
// links. Whatever names and links it has, unpacking writes only inside the target.
package bundle

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// Bundle is a list of files to pack. Their contents are read only by Pack.
type Bundle struct {
	// Size is the sum of the files' sizes.
	Size int64
	// Open, if set, takes the place of os.Open.
	Open    func(path string) (*os.File, error)
	entries []entry
	sources map[string]string // what each name at the top was added from
}

// entry has its content either at path or in data.
type entry struct {
	header tar.Header
	path   string
	data   []byte
}

// AddPath adds a file, or a folder with all that is in it, under the last part of its path.
// The path itself may be a link. Links in a folder stay links, and sockets, pipes and
// devices there are left out.
func (b *Bundle) AddPath(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	name := filepath.Base(path)
	if other, taken := b.sources[name]; taken {
		if other == path {
			return nil
		}
		return codec.InvalidArgument.Errorf("file: %q and %q would both be $JOBCAR_INPUTS/%s; rename one, or give a folder that has both", other, path, name)
	}
	stat, err := os.Stat(path)
	switch {
	case err != nil:
		return unreadable(path, err)
	case !codec.IsFileName(name):
		return codec.InvalidArgument.Errorf("file %q has no name to give the job", path)
	case !stat.IsDir() && !stat.Mode().IsRegular():
		return codec.InvalidArgument.Errorf("file %q is neither a regular file nor a folder", path)
	}
	if b.sources == nil {
		b.sources = map[string]string{}
	}
	b.sources[name] = path
	return b.addTree(name, path, stat)
}

func (b *Bundle) addTree(name, path string, stat fs.FileInfo) error {
	header := tar.Header{Name: name, ModTime: stat.ModTime()}
	switch {
	case stat.Mode().IsRegular():
		header.Typeflag = tar.TypeReg
		header.Size = stat.Size()
		header.Mode = int64(FileMode(stat.Mode()&0o100 != 0))
	case stat.IsDir():
		header.Typeflag = tar.TypeDir
	case stat.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		if err != nil {
			return unreadable(path, err)
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = target
	default:
		return nil
	}
	b.add(entry{header: header, path: path})
	if !stat.IsDir() {
		return nil
	}
	children, err := os.ReadDir(path)
	if err != nil {
		return unreadable(path, err)
	}
	for _, child := range children {
		childPath := filepath.Join(path, child.Name())
		stat, err := child.Info()
		if err != nil {
			return unreadable(childPath, err)
		}
		if err := b.addTree(name+"/"+child.Name(), childPath, stat); err != nil {
			return err
		}
	}
	return nil
}

// AddInline adds a file whose content is in f.
func (b *Bundle) AddInline(f codec.InputFile) {
	data := f.Data
	if f.Content != "" {
		data = []byte(f.Content)
	}
	b.add(entry{header: headerOf(f, int64(len(data))), data: data})
}

// AddUploaded adds a file whose content is at path.
func (b *Bundle) AddUploaded(f codec.InputFile, path string, size int64) {
	b.add(entry{header: headerOf(f, size), path: path})
}

func headerOf(f codec.InputFile, size int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: f.Name, Size: size, Mode: int64(FileMode(f.Executable)), ModTime: time.Now()}
}

func (b *Bundle) add(e entry) {
	e.header.ModTime = e.header.ModTime.Truncate(time.Second) // tar would round it, maybe into the future
	b.entries = append(b.entries, e)
	b.Size += e.header.Size
}

// Paths returns the files that Pack will read.
func (b *Bundle) Paths() (paths []string) {
	for _, e := range b.entries {
		if e.path != "" && e.header.Typeflag == tar.TypeReg {
			paths = append(paths, e.path)
		}
	}
	return paths
}

// Count returns the number of files, folders and links.
func (b *Bundle) Count() int { return len(b.entries) }

// Pack returns the archive as a stream, which the caller must close.
func (b *Bundle) Pack() io.ReadCloser {
	reader, writer := io.Pipe()
	go func() { writer.CloseWithError(b.write(writer)) }() // closing the reader ends it
	return reader
}

func (b *Bundle) write(to io.Writer) error {
	archive := tar.NewWriter(to)
	buffer := make([]byte, copyBuffer)
	open := b.Open
	if open == nil {
		open = os.Open
	}
	for _, e := range b.entries {
		if err := archive.WriteHeader(&e.header); err != nil {
			return err
		}
		if e.header.Size == 0 {
			continue
		}
		if err := e.copyTo(archive, open, buffer); err != nil {
			return err
		}
	}
	return archive.Close()
}

// copyBuffer is the size of the buffer that all the files of an archive pass through.
const copyBuffer = 256 << 10

// copyTo writes as much as the file had when it was listed, so a growing log can be sent.
func (e *entry) copyTo(archive io.Writer, open func(string) (*os.File, error), buffer []byte) error {
	var content io.Reader = bytes.NewReader(e.data)
	if e.path != "" {
		file, err := open(e.path)
		if err != nil {
			return unreadable(e.path, err)
		}
		defer func() { _ = file.Close() }()
		content = file
	}
	n, err := io.CopyBuffer(archive, io.LimitReader(content, e.header.Size), buffer)
	if err == nil && n < e.header.Size {
		return codec.InvalidArgument.Errorf("file %q shrank while it was read", e.path)
	}
	return err
}

// FileMode returns the permissions that a new file gets, before the umask.
func FileMode(executable bool) fs.FileMode {
	if executable {
		return 0o777
	}
	return 0o666
}

func unreadable(path string, err error) error {
	return codec.InvalidArgument.Errorf("file %q: %v", path, cmp.Or(errors.Unwrap(err), err))
}
