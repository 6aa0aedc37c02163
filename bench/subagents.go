package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
)

// subagents times each piece of work beside a tenth of it.
func subagents(ctx context.Context, b *bench) error {
	r := b.newRig()
	defer r.close()
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	fanOut := func(name, command string) (pair []contender) {
		for _, n := range []int{20, 200} {
			pair = append(pair, doing(fmt.Sprintf("%d tasks that %s", n, name), func(ctx context.Context) error { return runTasks(ctx, c, command, n) }))
		}
		return pair
	}
	pairs := [][]contender{fanOut("write a result", `echo '{"n":1}' >"$JOBCAR_RESULT"`), fanOut("yield one", r.binary+` yield --data '{"n":1}'`), nil, nil}
	for _, megabytes := range []int{1, 10} {
		id, err := largeResult(ctx, b.dir, c, megabytes)
		if err != nil {
			return err
		}
		for i, query := range []string{".findings[-1].line", ".findings"} {
			pairs[2+i] = append(pairs[2+i], doing(fmt.Sprintf("`?q=%s` in %d MB", query, megabytes), func(ctx context.Context) error {
				return c.Read(ctx, "agent://"+id+"?q="+query, io.Discard)
			}))
		}
	}
	var rows [][]string
	for _, pair := range pairs {
		results, err := compare(ctx, 1+fewRounds(), Load{}, pair...)
		if err != nil {
			return err
		}
		tenth := results[0]
		whole := results[1]
		rows = append(rows, []string{whole.name, p50Column.cell(tenth), p50Column.cell(whole), figure(whole.p50() / tenth.p50())})
	}
	table([]string{"through the Go client", "a tenth, ms", "whole, ms", "growth"}, rows)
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
			n--
			if result.Status != codec.Completed {
				return errNotDelivered
			}
		}
	}
	return nil
}

func largeResult(ctx context.Context, dir string, c *client.Client, megabytes int) (string, error) {
	data := bytes.NewBufferString(`{"findings":[{}`)
	for line := 0; data.Len() < megabytes*1_000_000; line++ {
		fmt.Fprintf(data, `,{"file":"internal/package/file.go","line":%d,"text":"a finding of some length"}`, line)
	}
	data.WriteString("]}")
	file := filepath.Join(dir, "large.json")
	if err := os.WriteFile(file, data.Bytes(), 0o600); err != nil {
		return "", err
	}
	job, err := c.Start(ctx, codec.StartParams{Command: `cp "$FILE" "$JOBCAR_RESULT"`, Env: map[string]string{"FILE": file}, Description: "find much"})
	return codec.OrZero(job).ID, err
}
