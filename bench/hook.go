package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// emptyHook returns what Claude Code runs after each batch of tool calls, in a
// conversation that has used jobcar. In any other the hook would ask nobody.
func (r *rig) emptyHook(ctx context.Context) (work, error) {
	hook := func() ([]byte, error) {
		cmd := r.command("hook", "claude")
		cmd.Stdin = strings.NewReader(`{"session_id":"bench","cwd":"/","hook_event_name":"PostToolBatch"}`)
		return cmd.CombinedOutput() // it exits 0 whatever goes wrong
	}
	// One result through the hook shows that it reaches this inbox.
	var job codec.Job
	if err := errors.Join(r.spawn("session", "new", "--conversation", "bench")(ctx), r.decode(&job, "start", "--background=true", command, "do nothing"),
		r.spawn("inbox", "--peek", "--wait_ms", "60000")(ctx)); err != nil {
		return nil, err
	}
	if said, err := hook(); err != nil || !bytes.Contains(said, []byte(job.ID)) {
		return nil, errors.Join(err, fmt.Errorf("the hook gave no result: %s", said))
	}
	return func(context.Context) error { // the first acknowledges that result
		said, err := hook()
		if len(said) > 0 {
			return fmt.Errorf("the hook said: %s", said)
		}
		return err
	}, nil
}
