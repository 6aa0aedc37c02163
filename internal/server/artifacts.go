package server

import (
	"context"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
)

// artifactReader follows artifact:// pointers.
type artifactReader struct {
	files *jobFiles
	// recent is the last index that was read. Without it, reading many files of one job
	// would take time that grows with the square of their number.
	recent atomic.Pointer[fileSpans]
}

// fileSpans says where each of a job's files is among the contents of all.
type fileSpans struct {
	jobID  string
	byName map[string]span
}

type span struct{ offset, size int64 }

func newFileSpans(jobID string, files []codec.File) *fileSpans {
	spans := &fileSpans{jobID: jobID, byName: make(map[string]span, len(files))}
	var offset int64
	for _, file := range files {
		size := max(0, file.Size)
		spans.byName[file.Name] = span{offset, size}
		offset += size
	}
	return spans
}

// read returns a piece of what rest, the part of the pointer after the id, names.
func (a *artifactReader) read(ctx context.Context, rec job.Record, result codec.Result, rest string, page pager) (*codec.Text, error) {
	files := a.files.of(rec)
	name, isFile := strings.CutPrefix(rest, "/")
	switch {
	case name == "":
		text, err := a.files.page(ctx, rec, files.FileIndex(), page, false)
		if codec.NotFound.Is(err) && result.CountFiles() == 0 {
			return page.text(string(marshal.JSON.Encode(codec.FileIndex{Version: codec.FileIndexVersion, Files: []codec.File{}})))
		}
		return text, err
	case result.CountFiles() == 0:
		return nil, codec.NotFound.Errorf("job %s has no files; a job leaves them in $JOBCAR_ARTIFACTS", rec.ID)
	case rest == notice.AllFilesSuffix:
		return a.files.page(ctx, rec, files.Files(), page, true)
	case !isFile:
		return nil, codec.InvalidArgument.Errorf("uri: cannot read %.64q; after the id comes /NAME", rest)
	}
	spans, err := a.spans(ctx, rec, result)
	if err != nil {
		return nil, err
	}
	at, found := spans.byName[name]
	if !found {
		at, found = spans.byName[unescape(name)]
	}
	if !found {
		return nil, codec.NotFound.Errorf("job %s has no file %.200q; %s%s lists its files", rec.ID, name, notice.FileScheme, rec.ID)
	}
	all, err := a.files.open(ctx, rec, files.Files())
	if err != nil {
		return nil, err
	}
	defer func() { _ = all.Close() }()
	return page.cut(io.NewSectionReader(all, at.offset, at.size), at.size, true)
}

func (a *artifactReader) spans(ctx context.Context, rec job.Record, result codec.Result) (*fileSpans, error) {
	const keepFor = time.Minute
	if result.FilesURI == "" {
		return newFileSpans(rec.ID, result.Files), nil
	}
	if recent := a.recent.Load(); recent != nil && recent.jobID == rec.ID {
		return recent, nil
	}
	text, err := a.files.readAll(ctx, rec, a.files.of(rec).FileIndex(), codec.MaxFileIndexBytes)
	if err != nil {
		return nil, explainMissing(rec, err)
	}
	index, err := codec.ParseFileIndex(text)
	if err != nil {
		return nil, err
	}
	spans := newFileSpans(rec.ID, index.Files)
	a.recent.Store(spans)
	time.AfterFunc(keepFor, func() { a.recent.CompareAndSwap(spans, nil) })
	return spans, nil
}
