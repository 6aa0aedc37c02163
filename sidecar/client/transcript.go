package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
)

// Transcript is a Sink that appends one JSON line for each batch to a file, and
// syncs it. Each batch is in the file exactly once, wherever a process is killed,
// and however many write to it. It is not safe for concurrent use.
type Transcript struct {
	path string
	// known is a length of the file from before the next batch was first offered.
	// Another sink can only have written that batch after it.
	known int64
}

// NewTranscript creates the file if need be. Call it before asking for batches.
func NewTranscript(ctx context.Context, path string) (*Transcript, error) {
	file, err := service.Lock(ctx, path)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("cannot use the transcript: %v", err)
	}
	defer func() { _ = file.Close() }()
	if stat, err := file.Stat(); err != nil || !stat.Mode().IsRegular() {
		return nil, codec.InvalidArgument.Errorf("the transcript %s is not a regular file", path)
	}
	t := &Transcript{path: path}
	if err := dropTornLine(file); err != nil {
		return nil, err
	}
	if t.known, err = lastLineStart(file); err != nil {
		return nil, err
	}
	return t, home.Sync(filepath.Dir(path))
}

// lineStart is how each of a transcript's own lines begins.
const lineStart = `{"delivery_id":"`

// Deliver appends the batch, unless the file already has it.
func (t *Transcript) Deliver(ctx context.Context, batch *codec.Batch) error {
	file, err := service.Lock(ctx, t.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	end, err := repairLastLine(file)
	if err != nil {
		return err
	}
	if batch.Redelivered || t.known > end {
		t.known = 0
	}
	found, err := hasLine(io.NewSectionReader(file, t.known, end-t.known), lineStart+batch.DeliveryID+`"`)
	if err == nil && !found {
		line := append(marshal.JSON.Encode(batch), '\n')
		if fault.Armed(fault.SinkHalfWritten) {
			_, _ = file.WriteAt(line[:len(line)/2], end)
			fault.At(fault.SinkHalfWritten)
		}
		_, err = file.WriteAt(line, end)
		end += int64(len(line))
	}
	if err == nil {
		err = file.Sync() // also if found: its writer may have died before syncing
	}
	if err == nil {
		t.known = end
		fault.At(fault.SinkWritten)
	}
	return err
}

// repairLastLine deals with a last line that has no newline, and returns the file's
// length. Part of a batch is cut off, since it was never acknowledged. Anything
// else is somebody's text, and stays.
func repairLastLine(file *os.File) (int64, error) {
	start, err := lastLineStart(file)
	if err != nil {
		return 0, err
	}
	rest, err := io.ReadAll(io.NewSectionReader(file, start, 1<<62))
	if err != nil || len(rest) == 0 {
		return start, err
	}
	if beginsAsBatch(rest) && !json.Valid(rest) {
		return start, file.Truncate(start)
	}
	end := start + int64(len(rest))
	_, err = file.WriteAt([]byte{'\n'}, end)
	return end + 1, err
}

// beginsAsBatch allows for the zeros that a power cut can leave in place of a write.
func beginsAsBatch(line []byte) bool {
	for i := range min(len(line), len(lineStart)) {
		if line[i] != lineStart[i] && line[i] != 0 {
			return false
		}
	}
	return true
}

// dropTornLine cuts off a last batch of which a power cut has kept the end, and
// not all the rest. It was never synced, so never acknowledged, and comes again.
func dropTornLine(file *os.File) error {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	start, err := lineStartBefore(file, end-1)
	if err != nil {
		return err
	}
	line, err := io.ReadAll(io.NewSectionReader(file, start, end-start))
	if err == nil && beginsAsBatch(line) && bytes.IndexByte(line, 0) >= 0 {
		return file.Truncate(start)
	}
	return err
}

// lastLineStart returns the offset just after the file's last newline.
func lastLineStart(file *os.File) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	return lineStartBefore(file, end)
}

// lineStartBefore returns the offset just after the last newline that comes before end.
func lineStartBefore(file *os.File, end int64) (_ int64, err error) {
	for block := make([]byte, 4096); end > 0 && err == nil; {
		start := max(0, end-int64(len(block)))
		_, err = file.ReadAt(block[:end-start], start)
		if i := bytes.LastIndexByte(block[:end-start], '\n'); i >= 0 {
			return start + int64(i) + 1, err
		}
		end = start
	}
	return 0, err
}

// hasLine reports whether a line begins with prefix.
func hasLine(lines io.Reader, prefix string) (bool, error) {
	reader := bufio.NewReader(lines)
	for atStart := true; ; {
		part, cut, err := reader.ReadLine()
		if errors.Is(err, io.EOF) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		if atStart && bytes.HasPrefix(bytes.TrimPrefix(part, []byte("\ufeff")), []byte(prefix)) {
			return true, nil
		}
		atStart = !cut
	}
}
