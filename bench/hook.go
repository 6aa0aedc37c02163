package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// hook runs what Claude Code runs after each batch of tool calls.
func (r *rig) hook() ([]byte, error) {
	cmd := r.command("hook", "claude")
	cmd.Stdin = strings.NewReader(`{"session_id":"bench","cwd":"/","hook_event_name":"PostToolBatch"}`)
	return cmd.CombinedOutput() // it exits 0 whatever goes wrong
}

// beginConversation makes the hook's conversation one that has used jobcar. In any other it would ask nobody.
func (r *rig) beginConversation(ctx context.Context) error {
	return r.spawn("session", "new", "--conversation", "bench")(ctx)
}

// emptyHook returns a hook that must find nothing.
func (r *rig) emptyHook(ctx context.Context) (work, error) {
	// One result through the hook shows that it reaches this inbox.
	var job codec.Job
	if err := errors.Join(r.beginConversation(ctx), r.decode(&job, "start", "--background=true", command, "do nothing"),
		r.spawn("inbox", "--peek", "--wait_ms", "60000")(ctx)); err != nil {
		return nil, err
	}
	if said, err := r.hook(); err != nil || !bytes.Contains(said, []byte(job.ID)) {
		return nil, errors.Join(err, fmt.Errorf("the hook gave no result: %s", said))
	}
	return func(context.Context) error { // the first acknowledges that result
		said, err := r.hook()
		if len(said) > 0 {
			return fmt.Errorf("the hook said: %s", said)
		}
		return err
	}, nil
}

// openHook starts jobs through the Go client, and takes their results through the hook.
func openHook(ctx context.Context, f *front) (caller, error) {
	throughGo, _ := openGo(ctx, f)
	patience := time.Minute.Milliseconds()
	return func(ctx context.Context, op string, params arguments) (string, error) {
		switch op {
		case "start":
			return throughGo(ctx, op, params)
		case "group":
			if err := startGroup(ctx, f.client, params); err != nil {
				return "", err
			}
		}
		if _, err := client.Call(ctx, f.client, codec.OpInbox, codec.InboxParams{Peek: true, WaitMS: patience}); err != nil {
			return "", err
		}
		// The next hook acknowledges what this one has delivered, so the last one finds nothing.
		var notices []byte
		for {
			said, err := f.rig.hook()
			if err != nil {
				return "", err
			}
			if len(said) == 0 {
				break
			}
			notices = append(notices, said...)
		}
		if op != "group" || !bytes.Contains(notices, []byte("group wait")) {
			return string(notices), nil
		}
		rest, err := consumeGroup(ctx, f.client, params["name"].(string)) // as the notice tells a model to
		return string(notices) + rest, err
	}, f.rig.beginConversation(ctx)
}
