package main

import (
	"context"
	"flag"
	"text/tabwriter"
	"time"
)

var idleFor = flag.Duration("idle", 30*time.Second, "how long to watch the idle processes")

// idle watches a home in which one job has run, and another is being waited for.
func idle(ctx context.Context, r *rig, table *tabwriter.Writer) error {
	c, conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	conn.Close()
	defer c.Close()
	if err := cliJob(r); err != nil {
		return err
	}
	var job struct{ ID string }
	if err := r.decode(&job, "start", "--background=true", "sleep 100000", "do nothing for long"); err != nil {
		return err
	}
	var status map[string]struct{ PID int }
	if err := r.decode(&status, "status"); err != nil {
		return err
	}
	roles, before := []string{"broker", "sidecar", "keeper"}, map[string]usage{}
	for _, role := range roles {
		if before[role], err = usageOf(status[role].PID); err != nil {
			return err
		}
	}
	if _, err := c.Wait(ctx, job.ID, *idleFor); err != nil {
		return err
	}
	row(table, "over %s\tCPU %% of a core\tRSS MiB", *idleFor)
	var total usage
	for _, role := range roles {
		after, err := usageOf(status[role].PID)
		if err != nil {
			return err
		}
		after.cpu -= before[role].cpu
		after.print(table, role)
		total = usage{total.cpu + after.cpu, total.rss + after.rss}
	}
	total.print(table, "in all")
	return nil
}

type usage struct {
	cpu time.Duration
	rss int64 // bytes
}

func (u usage) print(table *tabwriter.Writer, name string) {
	row(table, "%s\t%.4f\t%.1f", name, 100*u.cpu.Seconds()/idleFor.Seconds(), float64(u.rss)/(1<<20))
}
