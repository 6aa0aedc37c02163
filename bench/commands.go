package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// spawn runs a program with its output thrown away.
func spawn(name string, args ...string) func() error {
	return func() error { return exec.Command(name, args...).Run() }
}

func commands(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	trivial := filepath.Join(r.dir, "trivial")
	if err := build(trivial, ".", "./trivial"); err != nil {
		return err
	}
	var job codec.Job
	if err := r.decode(&job, "start", "true", "do nothing"); err != nil {
		return err
	}
	err := compare(table, []contender{
		{"jobcar version", 30, spawn(r.binary, "version")},
		{"a trivial Go program", 30, spawn(trivial)},
		{"jobcar inbox (empty)", 30, spawn(r.binary, "inbox")},
		{"jobcar get", 30, spawn(r.binary, "get", job.ID)},
		{"jobcar list", 30, spawn(r.binary, "list")},
		{"jobcar start --background", 30, spawn(r.binary, "--session", "other", "start", "--background=true", "true", "do nothing")},
	})
	if err != nil {
		return err
	}
	return cmp.Or(firstCommand(r, table), absentRunner(ctx, r, table))
}

// absentRunner times the refusal of a job for a runner that is not there, while
// a subscriber keeps NATS from saying so.
func absentRunner(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	c, conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	defer conn.Close()
	for _, watched := range []string{"jobcar.>", ">"} {
		if _, err := conn.SubscribeSync(watched); err != nil || conn.Flush() != nil {
			return cmp.Or(err, conn.LastError())
		}
		began := time.Now()
		if _, err := c.Start(ctx, codec.StartParams{Command: "true", Description: "do nothing", On: "nobody"}); !codec.Unavailable.Is(err) {
			return fmt.Errorf("a start on nobody gave: %w", err)
		}
		row(table, "start --on nobody, %s watched\t%.0f\t\t", watched, time.Since(began).Seconds()*1000)
	}
	return nil
}

func firstCommand(r *rig, table *tabwriter.Writer) error {
	var cold, warm []float64
	for range *rounds {
		home, err := os.MkdirTemp(r.dir, "fresh")
		if err != nil {
			return err
		}
		for _, times := range []*[]float64{&cold, &warm} {
			began := time.Now()
			if _, err := r.jobcar("--home", home, "inbox"); err != nil {
				return err
			}
			*times = append(*times, time.Since(began).Seconds()*1000)
		}
		if _, err := r.jobcar("--home", home, "down"); err != nil {
			return err
		}
	}
	row(table, "first command in a new home\t%.2f\t\t%.2f of the second", quantile(cold, 0.5), quantile(cold, 0.5)/quantile(warm, 0.5))
	return nil
}

func output(_ context.Context, r *rig, table *tabwriter.Writer) error {
	const gigabyte, tenMegabytes = "yes 'a line of build output' | head -c 1000000000", "seq 2000000 | head -c 10000000"
	err := compare(table, []contender{
		{"1 GB piped to cat", 1, spawn(*shell, "-c", gigabyte+" | cat >/dev/null")},
		{"1 GB captured", 1, spawn(r.binary, "start", gigabyte, "print a gigabyte")},
	})
	if err != nil {
		return err
	}
	var job codec.Job
	file := filepath.Join(r.dir, "ten-megabytes")
	if err := r.decode(&job, "start", tenMegabytes+" | tee "+file, "print ten megabytes"); err != nil {
		return err
	}
	// Through a pipe, as a harness would read it.
	piped := func(args ...string) func() error {
		return spawn(*shell, append([]string{"-c", `"$@" | cat >/dev/null`, "sh"}, args...)...)
	}
	return compare(table, []contender{
		{"cat of 10 MB", 5, piped("cat", file)},
		{"jobcar logs", 5, piped(r.binary, "logs", job.ID)},
		{"jobcar output", 5, piped(r.binary, "output", job.ID)},
	})
}
