package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// subagents times each piece of work beside a tenth of it.
func subagents(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	c, conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	conn.Close()
	defer c.Close()
	fanOut := func(name, command string) []contender {
		return []contender{
			{"20 tasks that " + name, 2, func() error { return runTasks(ctx, c, command, 20) }},
			{"200 tasks that " + name, 1, func() error { return runTasks(ctx, c, command, 200) }},
		}
	}
	pairs := [][]contender{fanOut("write a result", `echo '{"n":1}' >"$JOBCAR_RESULT"`), fanOut("yield one", r.binary+` yield --data '{"n":1}'`), nil, nil}
	for _, megabytes := range []int{1, 10} {
		id, err := largeResult(ctx, r, c, megabytes)
		if err != nil {
			return err
		}
		for i, query := range []string{".findings[-1].line", ".findings"} {
			pairs[2+i] = append(pairs[2+i], contender{fmt.Sprintf("?q=%s in %d MB", query, megabytes), 2, func() error {
				return c.Read(ctx, "agent://"+id+"?q="+query, io.Discard)
			}})
		}
	}
	for _, pair := range pairs {
		if err := compare(table, pair); err != nil {
			return err
		}
	}
	return nil
}

func runTasks(ctx context.Context, c *client.Client, command string, n int) error {
	for range n {
		if _, err := c.Start(ctx, codec.StartParams{
			Command: command, Description: "answer", Type: "task", Background: true, Schema: `{"required":["n"]}`, SchemaMode: "strict",
		}); err != nil {
			return err
		}
	}
	for n > 0 {
		news, err := c.HubWait(ctx, codec.HubWaitParams{})
		if err != nil || news.TimedOut {
			return errors.Join(err, errNotDelivered)
		}
		for _, result := range news.Results {
			if n--; result.Status != codec.Completed {
				return errNotDelivered
			}
		}
	}
	return nil
}

func largeResult(ctx context.Context, r *rig, c *client.Client, megabytes int) (string, error) {
	data := bytes.NewBufferString(`{"findings":[{}`)
	for line := 0; data.Len() < megabytes*1_000_000; line++ {
		fmt.Fprintf(data, `,{"file":"internal/package/file.go","line":%d,"text":"a finding of some length"}`, line)
	}
	data.WriteString("]}")
	file := filepath.Join(r.dir, "large.json")
	if err := os.WriteFile(file, data.Bytes(), 0o600); err != nil {
		return "", err
	}
	job, err := c.Start(ctx, codec.StartParams{Command: `cp "$FILE" "$JOBCAR_RESULT"`, Env: map[string]string{"FILE": file}, Description: "find much"})
	return codec.OrZero(job).ID, err
}
