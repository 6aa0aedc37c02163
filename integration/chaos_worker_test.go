package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobcar/jobcar/sidecar/client"
)

func init() { helpers["chaos-worker"] = runChaosWorker }

// chaosTask is the input of a worker's job.
type chaosTask struct {
	Token    string
	Sleep    time.Duration
	Failures int  // how many attempts fail in any case
	Fails    bool // the later ones do too
}

// keepWorking keeps one worker process running, and stores it in current.
func (c *chaos) keepWorking(ctx context.Context, current *atomic.Pointer[os.Process]) {
	for ctx.Err() == nil {
		cmd := c.machines[workerSession].command(ctx, helper("chaos-worker"), c.path("ran"))
		if cmd.Start() == nil {
			current.Store(cmd.Process)
			_ = cmd.Wait()
		}
		think(ctx, 100*time.Millisecond)
	}
}

// runChaosWorker does for a task what chaos.script does for a command. Its argument is the file "ran".
func runChaosWorker(args []string) error {
	ran, err := os.OpenFile(args[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	ctx := context.Background()
	c, err := client.Connect(ctx, client.Options{Home: os.Getenv("JOBCAR_HOME"), Session: workerSession})
	if err != nil {
		return err
	}
	options := client.WorkOptions{Pool: chaosPool, Concurrency: 4, Lease: 2 * time.Second}
	return c.Work(ctx, options, func(ctx context.Context, task *client.Task) (any, error) { return doChaosTask(ctx, task, ran) })
}

func doChaosTask(ctx context.Context, task *client.Task, ran io.Writer) (data any, err error) {
	var in chaosTask
	if err := json.Unmarshal([]byte(task.Input), &in); err != nil {
		return nil, err
	}
	label := fmt.Sprint(in.Token, ".", task.Attempt)
	_, _ = fmt.Fprintln(ran, "begin:"+label) // the checker misses a line that is not written
	think(ctx, in.Sleep)
	if len(task.Files) > 0 {
		var input bytes.Buffer
		if err := task.ReadFile(ctx, "in", &input); err != nil {
			return nil, err
		}
		data = json.RawMessage(input.String())
		if err := task.ReturnFile(ctx, "out", io.MultiReader(&input, strings.NewReader(label+"\n"))); err != nil {
			return nil, err
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	_, _ = fmt.Fprintln(ran, "end:"+label)
	if task.Attempt <= in.Failures || in.Fails {
		return nil, errors.New(label) // which becomes its output
	}
	_, err = fmt.Fprintln(task, label)
	return data, err
}
