package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/excerpt"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/terminal"
)

// view returns the matching lines, the last lines or the screen of a job's output. The
// sidecar that has the output works it out, so that only the answer crosses the bus.
// On the bus, the content's JSON may take room bytes.
func (a *outputAPI) view(ctx context.Context, r *request, rec job.Record, p *codec.OutputParams, room int) (*codec.Output, error) {
	rec = a.tracker.RefreshIfInPool(ctx, rec)
	return readOutput(ctx, a.files, rec, p.Offset, codec.OpOutput, *p, func() (*codec.Output, error) { return a.viewHere(ctx, r, rec, p, room) })
}

func (a *outputAPI) viewHere(ctx context.Context, r *request, rec job.Record, p *codec.OutputParams, room int) (*codec.Output, error) {
	chunk, err := a.files.output(ctx, rec, 0, math.MaxInt64)
	if err != nil {
		return nil, err
	}
	if !chunk.Ended { // the rest of a cut character is still to come
		whole := screen.WholeRunes(chunk.Data)
		chunk.NextOffset -= int64(len(chunk.Data) - whole)
		chunk.Data = chunk.Data[:whole]
	}
	content, err := a.choose(ctx, rec, chunk, p)
	if err != nil {
		return nil, err
	}
	out := &codec.Output{JobID: rec.ID, Offset: chunk.Earliest, Size: chunk.Size, Lossy: chunk.Earliest > 0, NextOffset: chunk.NextOffset}
	out.Content = content(int(min(cmp.Or(p.MaxBytes, math.MaxInt64), int64(room))))
	for !r.isLocal() && len(marshal.JSON.Encode(out.Content)) > room { // JSON's escapes have made it too large
		out.Content = content(len(out.Content) * 3 / 4)
	}
	return out, nil
}

// choose returns a function that gives what p asks for, in at most maxBytes.
func (a *outputAPI) choose(ctx context.Context, rec job.Record, chunk codec.Chunk, p *codec.OutputParams) (func(maxBytes int) string, error) {
	noted, err := a.files.readAll(ctx, rec, a.files.of(rec).Resizes(), a.settings.MaxArtifacts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !rec.InPool() {
		return nil, err
	}
	resizes, err := runner.ParseResizes(noted)
	if err != nil {
		return nil, err
	}
	start := chunk.NextOffset - int64(len(chunk.Data))
	if p.Screen {
		if !rec.PTY { // a terminal would have done this to its output
			chunk.Data = bytes.ReplaceAll(chunk.Data, []byte("\n"), []byte("\r\n"))
		}
		return endOf(terminal.Picture(chunk.Data, start, resizes)), nil
	}
	text, _ := runner.VisibleText(rec, chunk, resizes) // a problem is told in the text
	skipped := 0
	if size := min(p.Offset, chunk.NextOffset) - start; size > 0 {
		before, _ := runner.VisibleText(rec, codec.Chunk{Data: chunk.Data[:size], NextOffset: start + size}, resizes)
		skipped = strings.Count(before, "\n")
	}
	if p.Grep == "" {
		total := strings.Count(text, "\n")
		if !strings.HasSuffix(text, "\n") {
			total++
		}
		return endOf(excerpt.Last(text, max(0, min(*p.Lines, total-skipped)))), nil
	}
	pattern, err := codec.SearchPattern("grep", p.Grep)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, a.settings.MaxSearch)
	defer cancel()
	matches, err := excerpt.Grep(limited, text, excerpt.Search{Pattern: pattern, Around: p.Around, Skip: skipped, Last: p.Lines})
	if err != nil && ctx.Err() == nil {
		return nil, codec.InvalidArgument.Errorf("grep is too costly: the search took longer than max_search, %s; use a simpler pattern", a.settings.MaxSearch)
	}
	return matches.Text, err
}

func endOf(text string) func(maxBytes int) string {
	return func(maxBytes int) string { return screen.TailBytes(text, maxBytes) }
}
