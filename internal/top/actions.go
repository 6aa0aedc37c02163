package top

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// action is a change that waits for the viewer's yes. It is bound to its job, since
// rows move meanwhile.
type action struct {
	question string
	// do returns what to say when it has worked.
	do func(context.Context) (string, error)
}

func stopping(a address, j *job) (*action, error) {
	if j.status.Ended() {
		return nil, fmt.Errorf("%s has already ended", j.id)
	}
	return &action{fmt.Sprintf("stop %s (%s)?", j.id, j.label), func(ctx context.Context) (string, error) {
		reply, err := ask(ctx, a.link, a.via, a.owner, codec.OpStop, codec.JobRef{JobID: a.id})
		return fmt.Sprintf("%s is %s", a.id, codec.OrZero(reply).Job.Status), err
	}}, nil
}

// adopting brings a job into the current epoch of the session into.
func adopting(a address, j *job, into string) (*action, error) {
	params, caller := codec.AdoptParams{JobRef: codec.JobRef{JobID: j.id}}, into
	if into != j.owner {
		params.From, caller = j.owner, subjects.Operator
	}
	switch {
	case j.status.Ended() && j.dead == "":
		return nil, fmt.Errorf("%s is neither running nor a dead letter", j.id)
	case codec.IsJobID(into):
		return nil, errors.New("its owner is a job; A adopts it into your own session")
	}
	return &action{fmt.Sprintf("adopt %s into %s (%s)?", j.id, into, j.label), func(ctx context.Context) (string, error) {
		reply, err := ask(ctx, a.link, into, caller, codec.OpAdopt, params)
		if err != nil {
			return "", err
		}
		a.link.chores.add(into, needJobs|needLetters) // no event tells of it
		return fmt.Sprintf("%s now belongs to epoch %d of %s", a.id, reply.Epoch, reply.Session), nil
	}}, nil
}
