package sidecar

import (
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/terminal"
)

// awaitLine follows a job's output until a line matches, the output ends, or the
// deadline passes. What was there at the start is read whatever the deadline.
func (s *Sidecar) awaitLine(ctx context.Context, r *request, p *codec.WaitParams, deadline time.Time) (match codec.Match, err error) {
	// A runner does not hear that a caller has gone, and should not wait long for one.
	const longestWait = time.Minute
	var matcher screen.Matcher
	if matcher.Pattern, err = codec.Pattern("pattern", p.Pattern); err != nil {
		return match, err
	}
	rec, err := s.find(r, p.JobID)
	if err != nil {
		return match, err
	}
	drawn := terminal.Matcher{Pattern: matcher.Pattern}
	for offset, first := p.Offset, int64(-1); ctx.Err() == nil; {
		wait := max(0, min(time.Until(deadline)+time.Millisecond, longestWait))
		chunk, err := s.logs(ctx, r, &codec.LogsParams{OutputParams: codec.OutputParams{JobRef: p.JobRef, Offset: offset}, WaitMS: wait.Milliseconds()})
		if err != nil {
			return match, err
		}
		from := chunk.NextOffset - int64(len(chunk.Data))
		if from > offset {
			matcher.Skip()
		}
		if line, read, found := matcher.Find(chunk.Data); found {
			return matched(line, from+int64(read)), nil
		}
		if rec.PTY {
			drawn.Add(chunk.Data)
		}
		if rec.PTY && len(chunk.Data) > 0 && chunk.NextOffset >= chunk.Size {
			began := time.Now()
			if line, found := drawn.Find(); found {
				return matched(line, chunk.NextOffset), nil
			}
			// Else a program that redraws all the time would keep a core busy here.
			const restShare = 4
			select {
			case <-time.After(min(restShare*time.Since(began), time.Until(deadline), time.Second)):
			case <-ctx.Done():
			}
		}
		offset = max(offset, chunk.NextOffset)
		if first < 0 {
			first = chunk.Size
		}
		if chunk.Ended && offset >= chunk.Size || offset >= first && !time.Now().Before(deadline) {
			break
		}
	}
	return codec.Match{Matched: new(false)}, ctx.Err()
}

func matched(line string, nextOffset int64) codec.Match {
	return codec.Match{Matched: new(true), Line: new(screen.TailBytes(line, notice.TailBytes)), NextOffset: new(nextOffset)}
}
