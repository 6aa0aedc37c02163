package client

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bundle"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/nofollow"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// Fetch writes an ended job's files into the folder p.To, which it makes if need be, and
// consumes nothing. Each file appears only once its checksum has been verified. Nothing is
// written outside the folder, and without p.Force nothing at all if a name is taken.
func (c *Client) Fetch(ctx context.Context, p codec.FetchParams) (*codec.Fetched, error) {
	result, err := call[codec.Result](ctx, c, codec.OpResult.Name, &p.JobRef) // Call would also get its images
	if err != nil {
		return nil, err
	}
	if err := c.completeFileList(ctx, result); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(p.To)
	if err != nil {
		return nil, err
	}
	// Links are followed once, before the check, so that one which comes later leads no file elsewhere.
	folders := map[string]string{".": toolcall.RealPath(dir)}
	var paths []string
	for _, file := range result.Files {
		folder := path.Dir(file.Name)
		if folders[folder] == "" {
			folders[folder] = toolcall.RealPath(filepath.Join(dir, folder))
		}
		paths = append(paths, filepath.Join(dir, file.Name), filepath.Join(folders[folder], path.Base(file.Name)))
	}
	if len(paths) == 0 { // the folder is made all the same
		paths = []string{dir, folders["."]}
	}
	if err := protocol.CheckWrites(ctx, slices.Compact(paths)); err != nil {
		return nil, err
	}
	root, err := nofollow.MakeFolder(folders["."])
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("to: %v", err)
	}
	defer func() { _ = root.Close() }()
	to := &fetchTarget{root: root, realFolders: folders, force: p.Force}
	defer to.leaveFolder()
	if err := to.check(result.Files); err != nil {
		return nil, err
	}
	if err := c.fetchContents(ctx, result, to); err != nil {
		return nil, err
	}
	return &codec.Fetched{JobID: result.JobID, To: dir, Files: append([]codec.File{}, result.Files...), Omitted: result.Omitted}, nil
}

// completeFileList fills in a list of files that was too long to travel with its result.
func (c *Client) completeFileList(ctx context.Context, r *codec.Result) error {
	if len(r.Files) >= r.CountFiles() {
		return nil
	}
	var text strings.Builder
	if err := c.Read(ctx, notice.FileScheme+r.JobID, &text); err != nil {
		return err
	}
	index, err := codec.ParseFileIndex([]byte(text.String()))
	if err == nil {
		r.Files = index.Files
	}
	return err
}

// fetchContents reads all the files as one stream, so that a small one costs no request.
func (c *Client) fetchContents(ctx context.Context, r *codec.Result, to *fetchTarget) error {
	if len(r.Files) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		writer.CloseWithError(c.Read(ctx, notice.FileScheme+r.JobID+notice.AllFilesSuffix, writer))
	}()
	defer func() {
		cancel()
		_ = reader.Close()
		<-done
	}()
	contents := bufio.NewReaderSize(reader, piece)
	buffer := make([]byte, piece)
	for _, file := range r.Files {
		if err := to.write(file, contents, buffer); err != nil {
			return fmt.Errorf("cannot fetch %.200q: %w", file.Name, err)
		}
	}
	return nil
}

// fetchTarget is the folder that Fetch writes to.
type fetchTarget struct {
	root  *os.Root
	force bool
	// realFolders has the absolute path, without links, of each folder that gets a file.
	realFolders map[string]string

	// folder is that of the last file, which the next one usually shares. It may be nil.
	folder     *os.Root
	folderName string
}

// check finds, before anything is written, what would keep a file from its place.
func (t *fetchTarget) check(files []codec.File) error {
	var taken []string
	for _, file := range files {
		if !codec.IsFileName(file.Name) {
			return codec.InvalidArgument.Errorf("the job has a file named %.200q, which is no path inside a folder; nothing was written", file.Name)
		}
		stat, err := t.root.Lstat(file.Name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return codec.InvalidArgument.Errorf("%.200q cannot go in %s: %v; nothing was written", file.Name, t.root.Name(), cmp.Or(errors.Unwrap(err), err))
		case stat.IsDir():
			return codec.InvalidArgument.Errorf("%.200q is a folder in %s; nothing was written", file.Name, t.root.Name())
		case !t.force:
			taken = append(taken, file.Name)
		}
	}
	if len(taken) == 0 {
		return nil
	}
	const maxNamed = 5
	return codec.InvalidArgument.Errorf("%s already has %d of the files, such as %.200q; nothing was written, and --force replaces them",
		t.root.Name(), len(taken), taken[:min(len(taken), maxNamed)])
}

// write takes the file's bytes from contents. It renames a new file into place, so a link
// that had the name is replaced, and not written through.
func (t *fetchTarget) write(file codec.File, contents io.Reader, buffer []byte) error {
	if err := t.enterFolder(path.Dir(file.Name)); err != nil {
		return err
	}
	name := path.Base(file.Name)
	temporary := ".jobcar-" + ids.RandomToken()
	out, err := t.folder.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, bundle.FileMode(file.Executable))
	if err != nil {
		return err
	}
	digest := sha256.New()
	_, err = io.CopyBuffer(io.MultiWriter(out, digest), io.LimitReader(contents, file.Size), buffer)
	err = errors.Join(err, out.Close())
	if err == nil && hex.EncodeToString(digest.Sum(nil)) != file.SHA256 {
		err = codec.Internal.Errorf("what was stored does not match its checksum")
	}
	if err == nil && !t.force { // on a file system that ignores case, an earlier file may have taken it
		if _, statErr := t.folder.Lstat(name); statErr == nil {
			err = fs.ErrExist
		}
	}
	if err == nil {
		err = t.folder.Rename(temporary, name)
	}
	if err != nil {
		_ = t.folder.Remove(temporary)
	}
	return err
}

func (t *fetchTarget) enterFolder(name string) (err error) {
	if t.folder != nil && t.folderName == name {
		return nil
	}
	t.leaveFolder()
	t.folderName = name
	t.folder, err = nofollow.MakeFolder(t.realFolders[name])
	return err
}

func (t *fetchTarget) leaveFolder() {
	if t.folder != nil {
		_ = t.folder.Close()
		t.folder = nil
	}
}
