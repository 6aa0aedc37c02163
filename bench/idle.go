package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

func idle(ctx context.Context, b *bench) error {
	rows, err := idleJobcar(ctx, b)
	if err != nil {
		return err
	}
	others, err := idlePeers(ctx, b)
	table([]string{"idle", "CPU, % of a core", "RSS MiB", "PSS MiB"}, append(rows, others...))
	return err
}

func idleRow(name string, before, after usage, over time.Duration) []string {
	return []string{name, figure(100 * float64(after.cpu-before.cpu) / float64(over)), figure(mebibytes(after.rss)), figure(mebibytes(after.pss))}
}

// idleJobcar watches a home in which one job has run, and another is being waited for.
func idleJobcar(ctx context.Context, b *bench) (rows [][]string, err error) {
	r := b.newRig()
	defer r.close()
	c, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	if err := r.cliJob(ctx); err != nil {
		return nil, err
	}
	var job struct{ ID string }
	if err := r.decode(&job, "start", "--background=true", "sleep 100000", "do nothing for long"); err != nil {
		return nil, err
	}
	pids, err := r.services()
	if err != nil {
		return nil, err
	}
	before := map[string]usage{}
	for role, pid := range pids {
		before[role] = usageOf(pid)
	}
	if _, err := c.Wait(ctx, job.ID, *idleFor); err != nil {
		return nil, err
	}
	var allBefore, all usage
	for _, role := range slices.Sorted(maps.Keys(pids)) {
		after := usageOf(pids[role])
		if after.rss == 0 {
			return nil, fmt.Errorf("the %s is gone", role)
		}
		rows = append(rows, idleRow("jobcar's "+role, before[role], after, *idleFor))
		allBefore = allBefore.plus(before[role])
		all = all.plus(after)
	}
	b.atMost(1, "idle CPU, % of a core, against 0.2", 100*float64(all.cpu-allBefore.cpu)/float64(*idleFor), 0.2)
	b.atMost(1, "idle PSS of the services, MiB, against 40", mebibytes(all.pss), 40)
	return append(rows, idleRow("jobcar in all", allBefore, all, *idleFor)), nil
}

// idlePeers watches them all at once, and briefly: what they use is easy to see.
func idlePeers(ctx context.Context, b *bench) (rows [][]string, err error) {
	systems, err := b.startSystems(ctx, slices.DeleteFunc(peers(), func(s Spec) bool { return s.Way == early }), realDisk)
	if err != nil {
		return nil, err
	}
	defer closeAll(systems)
	read := func() (all []usage) {
		for _, s := range systems {
			used, _ := s.spent()          // only counting syncs can fail
			if s.Kind != "task-spooler" { // the others' workers are in the submitter
				used.rest = used.all()
			}
			all = append(all, used.rest)
		}
		return all
	}
	before := read()
	over := *idleFor / 6
	select {
	case <-time.After(over):
	case <-ctx.Done():
	}
	for i, after := range read() {
		rows = append(rows, idleRow(systems[i].Name, before[i], after, over))
	}
	return rows, nil
}
