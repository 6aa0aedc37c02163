package client

import (
	"context"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Finish ends tasks that this session has taken, in as few requests as they fit. Large data
// and output are sent ahead, in pieces. It goes on trying while the sidecar is away.
func (c *Client) Finish(ctx context.Context, finishes ...codec.Finish) (*codec.WorkFinishReply, error) {
	const perFinish = 96 // bytes, besides its texts
	all := &codec.WorkFinishReply{Finished: []string{}, Refused: []codec.RefusedFinish{}}
	var p codec.WorkFinishParams
	size := 0
	for i, finish := range finishes {
		if err := c.sendAhead(ctx, &finish); err != nil {
			return nil, err
		}
		p.Tasks = append(p.Tasks, finish)
		size += perFinish + len(finish.Data) + len(finish.Failure()) + len(finish.Output)
		for _, file := range finish.Files {
			size += len(file.Name) + len(file.Data)
		}
		if size < c.pieceSize()/2 && i < len(finishes)-1 {
			continue
		}
		reply, err := callThroughOutage(ctx, c, codec.OpWorkFinish, p)
		if err != nil {
			return nil, err
		}
		all.Finished = append(all.Finished, reply.Finished...)
		all.Refused = append(all.Refused, reply.Refused...)
		p.Tasks = nil
		size = 0
	}
	return all, nil
}

// sendAhead makes a finish small. Data that the sidecar refuses turns it into a failure.
func (c *Client) sendAhead(ctx context.Context, f *codec.Finish) error {
	small := c.pieceSize() / 6
	failure := f.Failure()
	if len(failure) > small { // it becomes output in any case
		f.Output += failure + "\n"
		failure = strings.ToValidUTF8(failure[:small], "")
	}
	f.Error = protocol.OrNil(failure) // an empty one would count once Data has been sent ahead
	if len(f.Output) > small {
		if err := c.addOutput(ctx, f.JobID, f.Attempt, f.Output); err != nil {
			return err
		}
		f.Output = ""
	}
	if len(f.Data) <= small {
		return nil
	}
	err := c.WriteTaskFile(ctx, codec.WorkWriteParams{JobID: f.JobID, Attempt: f.Attempt}, strings.NewReader(string(f.Data)))
	f.Data = ""
	switch {
	case codec.ResourceExhausted.Is(err):
		f.Error = new("its data was refused: " + err.Error())
	case !codec.NotFound.Is(err): // if it is too late, the finish is told so
		return err
	}
	return nil
}

// addOutput sends a task's output in pieces.
func (c *Client) addOutput(ctx context.Context, jobID string, attempt int, output string) error {
	for output != "" {
		size := min(len(output), c.pieceSize())
		beat := codec.WorkBeatParams{IDs: []string{jobID}, Attempt: attempt, Output: output[:size]}
		beat.RequestID = codec.RandomToken()
		if _, err := callThroughOutage(ctx, c, codec.OpWorkBeat, beat); err != nil {
			return err
		}
		output = output[size:]
	}
	return nil
}
