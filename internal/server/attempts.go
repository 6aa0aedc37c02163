package server

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
)

// ofUnfinishedJob corrects a runner's answer to logs, for a job that may be run again. The
// end of that attempt, or of its runner, need not be the end of the job, so whoever follows
// the output must go on.
func (a *outputAPI) ofUnfinishedJob(ctx context.Context, rec job.Record, p *codec.LogsParams, chunk *codec.Chunk, err error) (*codec.Chunk, error) {
	attemptGone := p.WaitMS > 0 && (codec.Unavailable.Is(err) || codec.NotFound.Is(err))
	if !attemptGone && (err != nil || !chunk.Ended) {
		return chunk, err
	}
	if attemptGone {
		chunk = &codec.Chunk{Size: p.Offset, NextOffset: p.Offset}
	}
	if len(chunk.Data) == 0 && p.WaitMS > 0 {
		waiting, cancel := context.WithTimeout(ctx, jobtable.ArrivalTimeout)
		defer cancel()
		a.find.table.AwaitAttemptEnd(waiting, rec)
	}
	chunk.Ended = false // the next call sees the record as it is then
	return chunk, nil
}
