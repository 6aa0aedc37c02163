package server

import (
	"cmp"
	"context"
	"math"
	"time"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/terminal"
)

// outputAPI reads a job's output, wherever it is.
type outputAPI struct {
	find     *finder
	files    *jobFiles
	runner   *runner.Runner
	tracker  *remote.Tracker
	settings *settings.Settings
}

// logs returns exact bytes, and may wait for them.
func (a *outputAPI) logs(ctx context.Context, r *request, p *codec.LogsParams) (*codec.Chunk, error) {
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	p.MaxBytes = min(cmp.Or(p.MaxBytes, math.MaxInt64), r.pieceSize())
	rec = a.tracker.RefreshIfInPool(ctx, rec)
	if p.Attempt != 0 && p.Attempt != rec.Attempt {
		p.WaitMS = 0
	}
	chunk, err := readOutput(ctx, a.files, rec, p.Offset, codec.OpLogs, *p, func() (*codec.Chunk, error) { return a.logsHere(ctx, r, rec, p) })
	if rec.Remote && rec.HasAttemptsLeft() && !rec.Ended() {
		chunk, err = a.ofUnfinishedJob(ctx, rec, p, chunk, err)
	}
	if err == nil && chunk.Attempt == 0 {
		chunk.Attempt = rec.Attempt
	}
	return chunk, err
}

func (a *outputAPI) logsHere(ctx context.Context, r *request, rec job.Record, p *codec.LogsParams) (*codec.Chunk, error) {
	byFile := p.ByFile && r.isLocal() && a.files.parts.OnDisk(rec) // the client reads the ring itself
	if byFile {
		p.MaxBytes = 0
	}
	chunk, err := a.files.output(ctx, rec, p.Offset, p.MaxBytes)
	if byFile && chunk.Size > p.Offset {
		chunk.File = a.files.of(rec).Ring()
	}
	if err != nil || chunk.Size > p.Offset || chunk.Ended || p.WaitMS == 0 {
		return &chunk, err
	}
	waiting, cancel := context.WithTimeout(ctx, protocol.Millis(p.WaitMS))
	defer cancel()
	a.runner.AwaitOutput(waiting, rec, p.Offset)
	p.WaitMS = 0
	return a.logs(ctx, r, p)
}

// output returns text: whole characters, and no more than fit in the reply.
func (a *outputAPI) output(ctx context.Context, r *request, p *codec.OutputParams) (*codec.Output, error) {
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return nil, err
	}
	const otherFields = 512
	room := r.maxReply - otherFields
	if p.IsView() {
		return a.view(ctx, r, rec, p, room)
	}
	limit := min(cmp.Or(p.MaxBytes, math.MaxInt64), int64(room))
	// At least one character is returned, so that a reader with a tiny limit still moves on.
	chunk, err := a.gather(ctx, rec, p.Offset, max(limit, utf8.UTFMax))
	if err != nil {
		return nil, err
	}
	from := chunk.NextOffset - int64(len(chunk.Data))
	_, firstChar := utf8.DecodeRune(chunk.Data)
	data := chunk.Data[:min(int64(len(chunk.Data)), max(limit, int64(firstChar)))]
	for {
		if from+int64(len(data)) < chunk.Size || !chunk.Ended {
			data = data[:screen.WholeRunes(data)] // the next call brings the cut character whole
		}
		out := &codec.Output{
			JobID: rec.ID, Content: string(data), Offset: chunk.Earliest, Size: chunk.Size,
			Lossy: chunk.Earliest > 0, NextOffset: from + int64(len(data)),
		}
		if r.isLocal() || len(marshal.JSON.Encode(out.Content)) <= room {
			return out, nil
		}
		data = data[:len(data)*3/4] // JSON's escapes have made it too large
	}
}

// gather reads up to limit bytes of a job's output, wherever it is.
func (a *outputAPI) gather(ctx context.Context, rec job.Record, offset, limit int64) (codec.Chunk, error) {
	rec = a.tracker.RefreshIfInPool(ctx, rec)
	if a.files.parts.OnDisk(rec) || rec.InPool() {
		return a.files.output(ctx, rec, offset, limit)
	}
	var all codec.Chunk
	p := codec.LogsParams{OutputParams: codec.OutputParams{JobRef: codec.JobRef{JobID: rec.ID}, Offset: offset, MaxBytes: limit}}
	end := int64(math.MaxInt64) // becomes the size at the first answer
	for p.MaxBytes > 0 && p.Offset < end {
		chunk, err := readOutput(ctx, a.files, rec, p.Offset, codec.OpLogs, p, func() (*codec.Chunk, error) {
			chunk, err := a.files.output(ctx, rec, p.Offset, p.MaxBytes)
			return &chunk, err
		})
		if err != nil {
			return all, err
		}
		if chunk.NextOffset-int64(len(chunk.Data)) == all.NextOffset { // else the ring has moved past what was read
			chunk.Data = append(all.Data, chunk.Data...)
		}
		all = *chunk
		end = min(end, chunk.Size)
		p.Offset = all.NextOffset
		p.MaxBytes = limit - int64(len(all.Data))
	}
	return all, nil
}

// awaitLine follows a job's output until a line matches, the output ends, or the deadline
// passes. What was there at the start is read whatever the deadline.
func (a *outputAPI) awaitLine(ctx context.Context, r *request, p *codec.WaitParams, deadline time.Time) (codec.Match, error) {
	// A runner does not hear that a caller has gone, and should not wait long for one.
	const maxWait = time.Minute
	pattern, err := codec.Pattern("pattern", p.Pattern)
	if err != nil {
		return codec.Match{}, err
	}
	rec, err := a.find.job(r, p.JobID)
	if err != nil {
		return codec.Match{}, err
	}
	printed := screen.Matcher{Pattern: pattern}
	drawn := terminal.Matcher{Pattern: pattern}
	offset := p.Offset
	attempt := rec.Attempt
	sizeAtStart := int64(-1)
	for ctx.Err() == nil {
		wait := max(0, min(time.Until(deadline)+time.Millisecond, maxWait))
		chunk, err := a.logs(ctx, r, &codec.LogsParams{OutputParams: codec.OutputParams{JobRef: p.JobRef, Offset: offset}, WaitMS: wait.Milliseconds(), Attempt: attempt})
		if err != nil {
			return codec.Match{}, err
		}
		if chunk.Attempt != attempt { // the output of each attempt begins anew
			attempt = chunk.Attempt
			offset = 0
			sizeAtStart = -1
			printed = screen.Matcher{Pattern: pattern}
			drawn = terminal.Matcher{Pattern: pattern}
			continue
		}
		from := chunk.NextOffset - int64(len(chunk.Data))
		if from > offset {
			printed.Skip()
		}
		if line, read, found := printed.Find(chunk.Data); found {
			return matchOf(line, from+int64(read)), nil
		}
		if rec.PTY {
			drawn.Add(chunk.Data)
		}
		if rec.PTY && len(chunk.Data) > 0 && chunk.NextOffset >= chunk.Size {
			if line, found := findOnScreen(ctx, &drawn, deadline); found {
				return matchOf(line, chunk.NextOffset), nil
			}
		}
		offset = max(offset, chunk.NextOffset)
		if sizeAtStart < 0 {
			sizeAtStart = chunk.Size
		}
		if (chunk.Ended && offset >= chunk.Size) || (offset >= sizeAtStart && !time.Now().Before(deadline)) {
			break
		}
	}
	return codec.Match{Matched: new(false)}, ctx.Err()
}

// findOnScreen looks for a match in what a terminal shows. After a miss it rests, or a
// program that redraws all the time would keep a core busy here.
func findOnScreen(ctx context.Context, drawn *terminal.Matcher, deadline time.Time) (line string, found bool) {
	const restFactor = 4
	began := time.Now()
	if line, found := drawn.Find(); found {
		return line, true
	}
	select {
	case <-time.After(min(restFactor*time.Since(began), time.Until(deadline), time.Second)):
	case <-ctx.Done():
	}
	return "", false
}

func matchOf(line string, nextOffset int64) codec.Match {
	return codec.Match{Matched: new(true), Line: new(screen.TailBytes(line, notice.TailBytes)), NextOffset: new(nextOffset)}
}
