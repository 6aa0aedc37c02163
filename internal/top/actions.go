package top

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/subjects"
)

// action is a change that waits for the viewer's yes. It is bound to its job,
// because the rows may move in the meantime.
type action struct {
	question string
	// do returns what to say when it has worked.
	do func(context.Context) (string, error)
}

func stopAction(r route, j *job) (*action, error) {
	if j.status.Ended() {
		return nil, fmt.Errorf("%s has already ended", j.id)
	}
	stop := func(ctx context.Context) (string, error) {
		reply, err := call(ctx, r.conn, r.sidecar, r.owner, codec.OpStop, codec.JobRef{JobID: r.id})
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("%s is %s", r.id, reply.Job.Status), nil
	}
	return &action{question: fmt.Sprintf("stop %s (%s)?", j.id, j.label), do: stop}, nil
}

// adoptAction brings a job into the current epoch of the session into.
func adoptAction(c *connection, j *job, into string) (*action, error) {
	switch {
	case j.status.Ended() && j.dead == "":
		return nil, fmt.Errorf("%s is neither running nor a dead letter", j.id)
	case ids.IsJob(into):
		return nil, errors.New("its owner is a job; A adopts it into your own session")
	}
	params := codec.AdoptParams{JobRef: codec.JobRef{JobID: j.id}}
	caller := into
	if into != j.owner {
		params.From = j.owner
		caller = subjects.Operator
	}
	adopt := func(ctx context.Context) (string, error) {
		reply, err := call(ctx, c, into, caller, codec.OpAdopt, params)
		if err != nil {
			return "", err
		}
		c.queue.add(into, needJobs|needDeadLetters) // no event tells of an adoption
		return fmt.Sprintf("%s now belongs to epoch %d of %s", params.JobID, reply.Epoch, reply.Session), nil
	}
	return &action{question: fmt.Sprintf("adopt %s into %s (%s)?", j.id, into, j.label), do: adopt}, nil
}
