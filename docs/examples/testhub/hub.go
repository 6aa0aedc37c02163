package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

func hub(ctx context.Context, patterns []string) (err error) {
	if len(patterns) == 0 {
		patterns = []string{"./..."}
	}
	list := exec.CommandContext(ctx, "go", append([]string{"list"}, patterns...)...)
	list.Stderr = os.Stderr
	packages, err := list.Output()
	if err != nil {
		return err
	}
	car, err := sidecar.Start(ctx, sidecar.Config{Session: "testhub", Settings: sidecar.Settings{MaxJobs: runtime.NumCPU()}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, car.Shutdown(ctx)) }()
	c, err := car.Client(ctx)
	if err != nil {
		return err
	}
	defer c.Close()

	// Each run is a conversation of its own: nothing of an interrupted one gets in.
	if _, err := c.NewEpoch(ctx, codec.SessionNewParams{StopJobs: true}); err != nil {
		return err
	}
	tasks := strings.Fields(string(packages))
	for i, pkg := range tasks {
		if _, err := c.Start(ctx, codec.StartParams{
			Command: `"$TESTHUB"`, Args: []string{"-package", pkg, fmt.Sprint("-careful=", i == 0)}, Env: map[string]string{"TESTHUB": self()},
			Description: pkg, Type: "task", Schema: schema, SchemaMode: "strict", Background: true,
		}); err != nil {
			return err
		}
	}
	return collect(ctx, c, len(tasks))
}

func self() string {
	path, _ := os.Executable() // without it, each task fails and says so
	return path
}

// collect answers questions and adds up results, until every task has reported.
func collect(ctx context.Context, c *client.Client, tasks int) error {
	var total counts
	for left := tasks; left > 0; {
		news, err := c.HubWait(ctx, codec.HubWaitParams{TimeoutMS: new(time.Hour.Milliseconds())})
		if err != nil {
			return err
		}
		for _, question := range news.Messages {
			fmt.Printf("%s asks: %s\n", question.From, question.Text)
			if _, err := c.Send(ctx, codec.HubSendParams{To: question.From, ReplyTo: question.ID, Message: "-count=1"}); err != nil {
				return err
			}
		}
		for _, r := range news.Results {
			var its counts
			left--
			if r.Status != codec.Completed || json.Unmarshal([]byte(r.Structured.Data), &its) != nil {
				its.Failed = 1
			}
			fmt.Printf("%4d passed %3d failed  %s\n%s", its.Passed, its.Failed, r.Label, r.Result)
			total = counts{total.Passed + its.Passed, total.Failed + its.Failed}
		}
	}
	fmt.Printf("%4d passed %3d failed  in %d packages\n", total.Passed, total.Failed, tasks)
	if total.Failed > 0 {
		return errors.New("some tests failed")
	}
	return nil
}
