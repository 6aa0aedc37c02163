package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

func task(ctx context.Context, pkg string, careful bool) error {
	// Inside a job, the default session is the job's own.
	c, err := client.Connect(ctx, client.Options{})
	if err != nil {
		return err
	}
	defer c.Close()
	args := []string{"test", "-json", pkg}
	if careful {
		flag, err := consult(ctx, c, pkg)
		if err != nil {
			return err
		}
		args = append(args, flag)
	}
	yielded, err := c.Yield(ctx, runTests(ctx, args))
	if err == nil && yielded.State != codec.Final {
		err = fmt.Errorf("the yield is %s", yielded.State)
	}
	return err
}

// consult runs a nested job, whose result comes here and not to the hub, and
// then asks the hub which flag to test with.
func consult(ctx context.Context, c *client.Client, pkg string) (string, error) {
	vet, err := c.Start(ctx, codec.StartParams{Command: "go vet", Args: []string{pkg}, Description: "vet the package"})
	if err != nil {
		return "", err
	}
	asked, err := c.Send(ctx, codec.HubSendParams{
		To: os.Getenv("JOBCAR_PARENT"), Message: fmt.Sprintf("go vet %s; which flag shall I test with?", vet.Status),
		Await: true, TimeoutMS: new(time.Hour.Milliseconds()),
	})
	if err != nil || asked.TimedOut {
		return "", cmp.Or(err, context.DeadlineExceeded)
	}
	fmt.Println("the hub said", asked.Reply.Text)
	return asked.Reply.Text, nil
}

func runTests(ctx context.Context, args []string) (tally counts) {
	events, err := exec.CommandContext(ctx, "go", args...).Output()
	var log bytes.Buffer
	for line := range bytes.Lines(events) {
		var event struct{ Action, Test, Output string }
		_ = json.Unmarshal(line, &event) // any other line counts for nothing
		log.WriteString(event.Output)
		switch {
		case event.Test != "" && event.Action == "pass":
			tally.Passed++
		case event.Test != "" && event.Action == "fail":
			tally.Failed++
		}
	}
	if err != nil { // as when the package does not build
		tally.Failed = max(tally.Failed, 1)
		fmt.Print(&log)
	}
	return tally
}
