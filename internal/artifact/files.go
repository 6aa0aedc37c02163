package artifact

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
)

// CollectFiles keeps the regular files under the job's $JOBCAR_ARTIFACTS. Their contents go
// into one file, so that any number of them costs one sync. It can be repeated until Clear.
func (a *Artifacts) CollectFiles(ctx context.Context) {
	// Most jobs leave their folder empty, and rmdir succeeds only on an empty one.
	dir := a.job.Scratch(home.ArtifactsDir)
	// A worker's task has a folder only if it has returned a file.
	if err := syscall.Rmdir(dir); err == nil || a.Answer != nil && errors.Is(err, fs.ErrNotExist) {
		return
	}
	a.HasScratch = true
	found, err := list(dir, a.limits.MaxFiles)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err != nil {
		a.Note("$%s is no longer a folder, and was not read", ArtifactsVariable)
		return
	}
	defer func() { _ = found.root.Close() }()
	if found.room < 0 {
		a.Note("$%s has over %d files and folders, which is the limit (max_files), and the rest were not read", ArtifactsVariable, a.limits.MaxFiles)
	}
	p := &packer{found: found, room: int64(a.limits.MaxArtifacts) - a.Bytes, taken: map[string]bool{}}
	stored := a.keepPacked(ctx, p)
	a.noteLeftOut(found.leftOut)
	if !stored {
		return
	}
	index := codec.FileIndex{Version: codec.FileIndexVersion, Files: p.files, LeftOut: found.leftOut}
	if a.Keep(a.job.FileIndex(), marshal.JSON.Encode(index)) {
		a.Files = p.files
		a.keepImages()
	}
}

// keepPacked stores all that the packer writes, and reports whether it could.
func (a *Artifacts) keepPacked(ctx context.Context, p *packer) bool {
	reader, writer := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		writer.CloseWithError(p.writeAll(writer))
	}()
	stored := a.KeepFrom(a.job.Files(), background.Reader(ctx, reader))
	_ = reader.Close()
	<-done
	return stored
}

// noteLeftOut gives the reasons for the first few, and only names the others.
func (a *Artifacts) noteLeftOut(leftOut []codec.LeftOut) {
	const maxReasons, maxNamed = 3, 10
	for _, file := range leftOut[:min(len(leftOut), maxReasons)] {
		a.Note("artifact %.200q %s", file.Name, file.Reason)
	}
	if len(leftOut) <= maxReasons {
		return
	}
	rest := leftOut[maxReasons:]
	var names []string
	for _, file := range rest[:min(len(rest), maxNamed)] {
		names = append(names, strconv.Quote(file.Name))
	}
	a.Note("%d more artifacts, which %s%s lists: %s", len(rest), notice.FileScheme, a.job.ID, strings.Join(names, ", "))
}

// keepImages also keeps, as images, the pictures that are directly in the folder.
func (a *Artifacts) keepImages() {
	packed, err := os.Open(a.job.Files())
	if err != nil {
		a.Note("its images cannot be read: %v", err)
		return
	}
	defer func() { _ = packed.Close() }()
	var offset, total int64
	for _, file := range a.Files {
		content := io.NewSectionReader(packed, offset, file.Size)
		offset += file.Size
		if strings.Contains(file.Name, "/") {
			continue
		}
		kind := imageType(content)
		n := len(a.Images) + 1
		switch {
		case kind == "":
		case file.Size > int64(a.limits.MaxImage):
			a.Note("artifact %.200q has %d bytes, over the limit (max_image), so it is only a file and not an image", file.Name, file.Size)
		case n > maxImages || total+file.Size > max(codec.MaxBatchFetch, int64(a.limits.MaxImage)):
			a.Note("only the first %d images were kept as images, and the others are only files", len(a.Images))
			return
		case a.KeepFrom(a.job.Image(n), content):
			total += file.Size
			a.Images = append(a.Images, codec.Image{
				Name: screen.Line(file.Name), MIMEType: kind, Size: int(file.Size), DataURI: fmt.Sprintf("%s%s/%d", notice.ImageScheme, a.job.ID, n),
			})
		}
	}
}

// imageType returns the media type of a picture that a model can be shown, or else "".
func imageType(content io.ReaderAt) string {
	var head [32]byte
	n, _ := content.ReadAt(head[:], 0) // it may be shorter
	kind := http.DetectContentType(head[:n])
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return ""
	}
	return kind
}

// packer writes the contents of listed files one after another.
type packer struct {
	found *listing
	room  int64 // what is left of max_artifacts
	files []codec.File
	taken map[string]bool // the names in files
}

func (p *packer) writeAll(to io.Writer) error {
	const bufferSize = 256 << 10
	buffered := bufio.NewWriterSize(to, bufferSize)
	buffer := make([]byte, bufferSize)
	p.files = make([]codec.File, 0, len(p.found.paths))
	for _, name := range p.found.paths {
		if err := p.write(buffered, name, buffer); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

// write adds one file, or else leaves it out. After an error the whole is of no use.
func (p *packer) write(to io.Writer, path string, buffer []byte) error {
	file, stat, err := p.found.open(path)
	if err != nil {
		p.found.leaveOut(path, err)
		return nil
	}
	defer func() { _ = file.Close() }()
	name := asText(path)
	switch {
	case stat.Size() > p.room:
		p.found.leaveOut(path, fmt.Errorf("has %d bytes, over the limit (max_artifacts)", stat.Size()))
		return nil
	case p.taken[name]:
		p.found.leaveOut(path, errors.New("has the name of another, once that is written as text"))
		return nil
	}
	digest := sha256.New()
	// A leftover process may still be writing to it, so what counts is what was copied.
	size, err := io.CopyBuffer(io.MultiWriter(to, digest), io.LimitReader(file, stat.Size()), buffer)
	p.room -= size
	p.taken[name] = true
	p.files = append(p.files, codec.File{Name: name, Size: size, SHA256: hex.EncodeToString(digest.Sum(nil)), Executable: stat.Mode()&0o100 != 0})
	return err
}
