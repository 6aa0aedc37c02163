package worktree

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/nofollow"
)

// Git looks at a path, and then opens it. A process in a sandbox can put a link in its place
// between the two, and git, which runs outside, then reads a file that the sandbox hides. So
// the files of such a tree are opened here, in a way that follows no link, and git gets their bytes.

// importTree is writeTree for a confined tree. It reads every file.
func (d *gitDir) importTree(ctx context.Context, files []string) (string, error) {
	from, to := io.Pipe()
	var entries []entry
	var reading errgroup.Group
	reading.Go(func() (err error) {
		defer func() { _ = to.Close() }()
		entries, err = writeBlobs(to, d.dir, files)
		if errors.Is(err, io.ErrClosedPipe) {
			return nil // git has failed, and says why
		}
		return err
	})
	var ids strings.Builder
	err := d.stream(ctx, from, &ids, "fast-import", "--quiet", "--depth=0")
	_ = from.Close()
	if err := cmp.Or(reading.Wait(), err); err != nil {
		return "", err
	}
	for i, id := range strings.Fields(ids.String()) {
		entries[i].id = id
	}
	if err := os.RemoveAll(d.file("index")); err != nil {
		return "", err
	}
	return d.editTree(ctx, entries)
}

// writeBlobs writes the commands with which `git fast-import` stores each file and prints its
// id. It returns the files' entries, without ids. It leaves out a file that has gone.
func writeBlobs(to io.Writer, top string, files []string) (entries []entry, err error) {
	commands := bufio.NewWriterSize(to, 64<<10)
	for _, name := range files {
		mode, err := writeBlob(commands, filepath.Join(top, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, explainSwap(name, err)
		}
		entries = append(entries, entry{name: name, mode: mode})
	}
	return entries, commands.Flush()
}

// writeBlob writes the commands for one file or link, and returns its mode.
func writeBlob(commands io.Writer, path string) (mode string, err error) {
	write := func(content io.Reader, size int64) error {
		_, headErr := fmt.Fprintf(commands, "blob\nmark :1\ndata %d\n", size)
		_, dataErr := io.CopyN(commands, content, size)
		_, tailErr := io.WriteString(commands, "\nget-mark :1\n")
		return cmp.Or(headErr, dataErr, tailErr)
	}
	file, err := nofollow.Open(path)
	if nofollow.MetLink(err) {
		target, err := nofollow.Readlink(path) // fails too, unless the link is the file itself
		if err != nil {
			return "", err
		}
		return modeLink, write(strings.NewReader(target), int64(len(target)))
	}
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errReplaced
	case info.Mode()&0o100 != 0:
		return modeExecutable, write(file, info.Size())
	}
	return modeFile, write(file, info.Size())
}

var errReplaced = errors.New("it is no longer a file")

// explainSwap adds a file's name to an error, and says so if the file is not what it was when it was listed.
func explainSwap(name string, err error) error {
	if nofollow.MetLink(err) || errors.Is(err, io.EOF) || errors.Is(err, errReplaced) {
		return codec.PermissionDenied.Errorf("%.300q, or a folder on the way to it, was replaced after it was checked", name)
	}
	return fmt.Errorf("%.300q: %w", name, err)
}
