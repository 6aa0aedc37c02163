package bundle

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/settings"
)

// Unpack writes an archive's files into the empty folder dir, within max_inputs and max_files.
// It reads source to its end, so that a check which the source makes there is not missed.
func Unpack(source io.Reader, dir string, limits *settings.Settings) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	source = bufio.NewReaderSize(source, copyBuffer)
	archive := tar.NewReader(source)
	buffer := make([]byte, copyBuffer)
	room := int64(limits.MaxInputs)
	for count := 1; ; count++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = io.Copy(io.Discard, source)
			return err
		case err != nil:
			return err
		case count > limits.MaxFiles:
			return fmt.Errorf("there are more than %d, which is the limit (max_files)", limits.MaxFiles)
		case header.Size > room:
			return fmt.Errorf("they are over the limit of %s (max_inputs)", limits.MaxInputs)
		}
		room -= header.Size
		if err := unpackEntry(root, header, archive, buffer); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
}

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader, buffer []byte) error {
	name := path.Clean(header.Name) // tar writes ./a and folder/
	if name == "." || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if !codec.IsFileName(name) {
		return errors.New("that name leads outside the folder")
	}
	create := func() error {
		switch header.Typeflag {
		case tar.TypeDir:
			return root.MkdirAll(name, 0o777)
		case tar.TypeSymlink:
			return root.Symlink(header.Linkname, name)
		case tar.TypeLink:
			return root.Link(header.Linkname, name)
		case tar.TypeReg:
			return unpackFile(root, name, header, content, buffer)
		}
		return errors.New("it is not a file, a folder or a link")
	}
	err := create()
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// An archive need not list the folders that its files are in.
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	return create()
}

func unpackFile(root *os.Root, name string, header *tar.Header, content io.Reader, buffer []byte) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, FileMode(header.Mode&0o100 != 0))
	if err != nil {
		return err
	}
	// Hiding the file's ReadFrom makes the copy use the buffer, and not a new one for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buffer)
	return errors.Join(err, file.Close(), root.Chtimes(name, header.ModTime, header.ModTime))
}
