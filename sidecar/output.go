package sidecar

import (
	"cmp"
	"context"
	"math"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// piece is how much of a stream goes in one reply. On the bus it leaves room for
// what JSON adds.
func (r *request) piece() int64 {
	const most = 1 << 20
	if r.socket != nil {
		return most
	}
	return min(int64(r.room)/4, most)
}

func (s *Sidecar) logs(ctx context.Context, r *request, p *codec.LogsParams) (*codec.Chunk, error) {
	rec, err := s.find(r, p.JobID)
	if err != nil {
		return nil, err
	}
	p.MaxBytes = min(cmp.Or(p.MaxBytes, math.MaxInt64), r.piece())
	if rec = s.refreshUnstarted(ctx, rec); !s.runner.HasFiles(rec) && !unstarted(rec) {
		return askFiles(ctx, s, rec, codec.OpLogs, *p)
	}
	byFile := p.ByFile && r.socket != nil
	if byFile {
		p.MaxBytes = 0
	}
	chunk, err := s.runner.Output(rec, p.Offset, p.MaxBytes)
	if byFile && chunk.Size > p.Offset {
		chunk.File = s.runner.Files(rec).Ring()
	}
	if err != nil || chunk.Size > p.Offset || chunk.Ended || p.WaitMS == 0 {
		return &chunk, err
	}
	waiting, cancel := context.WithTimeout(ctx, protocol.Millis(p.WaitMS))
	defer cancel()
	s.runner.AwaitOutput(waiting, rec, p.Offset)
	p.WaitMS = 0
	return s.logs(ctx, r, p)
}

func (s *Sidecar) output(ctx context.Context, r *request, p *codec.OutputParams) (*codec.Output, error) {
	rec, err := s.find(r, p.JobID)
	if err != nil {
		return nil, err
	}
	const fields = 512
	room := r.room - fields
	limit := min(cmp.Or(p.MaxBytes, math.MaxInt64), int64(room))
	// A little more than was asked for lets a limit below one character move on.
	chunk, err := s.gather(ctx, rec, p.Offset, max(limit, utf8.UTFMax))
	if err != nil {
		return nil, err
	}
	from := chunk.NextOffset - int64(len(chunk.Data))
	data := chunk.Data
	_, first := utf8.DecodeRune(data)
	for data = data[:min(int64(len(data)), max(limit, int64(first)))]; ; data = data[:len(data)*3/4] {
		if from+int64(len(data)) < chunk.Size || !chunk.Ended {
			data = data[:screen.WholeRunes(data)] // the next call brings the character whole
		}
		out := &codec.Output{
			JobID: rec.ID, Content: string(data), Offset: chunk.Earliest, Size: chunk.Size,
			Lossy: chunk.Earliest > 0, NextOffset: from + int64(len(data)),
		}
		if r.socket != nil || len(marshal.JSON.Encode(out.Content)) <= room {
			return out, nil
		}
	}
}

// gather reads up to limit bytes of a job's output, wherever it is.
func (s *Sidecar) gather(ctx context.Context, rec store.Record, offset, limit int64) (codec.Chunk, error) {
	if rec = s.refreshUnstarted(ctx, rec); s.runner.HasFiles(rec) || unstarted(rec) {
		return s.runner.Output(rec, offset, limit)
	}
	var all codec.Chunk
	p := codec.LogsParams{OutputParams: codec.OutputParams{JobRef: codec.JobRef{JobID: rec.ID}, Offset: offset, MaxBytes: limit}}
	for end := int64(math.MaxInt64); p.MaxBytes > 0 && p.Offset < end; {
		chunk, err := askFiles(ctx, s, rec, codec.OpLogs, p)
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
