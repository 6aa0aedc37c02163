package main

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// poolInFlight is how many jobs a pool's submitter has under way, unless it sends one or a group.
const poolInFlight = 64

// The ways of a system whose worker is in another process.
const (
	shellJobs   = "shell jobs"
	workerTasks = "tasks" // a handler that spawns nothing
)

const (
	poolKind       = "jobcar, pool"
	onThreeServers = "jobcar, three servers"
)

// poolSystems returns jobcar on one server, and then the peers.
func poolSystems(way string) []Spec {
	specs := []Spec{{Name: "jobcar", Kind: poolKind, Way: way, Servers: 1}}
	for _, name := range []string{"Restate", "Temporal", "DBOS", "River, separate worker", "asynq, separate worker"} {
		if !leftOut(name) {
			specs = append(specs, Spec{Name: name, Kind: name, Way: way})
		}
	}
	return specs
}

func poolShell(ctx context.Context, b *bench) error   { return b.comparePools(ctx, shellJobs) }
func poolWorkers(ctx context.Context, b *bench) error { return b.comparePools(ctx, workerTasks) }

func (b *bench) comparePools(ctx context.Context, way string) error {
	if err := b.installServer(); err != nil {
		return err
	}
	specs := poolSystems(way)
	if !leftOut(onThreeServers) {
		specs = append(specs, Spec{Name: onThreeServers, Kind: poolKind, Way: way, Servers: 3})
	}
	if way == shellJobs {
		specs = append(specs, bareSpec)
	}
	systems, err := b.startSystems(ctx, specs, realDisk)
	if err != nil {
		return err
	}
	defer closeAll(systems)
	where := "pool, " + way

	single, err := race(ctx, *rounds, Load{For: 400 * time.Millisecond, Lead: 2}, systems)
	if err != nil {
		return err
	}
	printResults("one at a time", single, p50Column, p99Column, countColumn, cpuColumn)
	b.judgeOverhead(where+": ", named(single, bareSpec.Name), single[0], poolPeers(single))

	many, err := race(ctx, *rounds, Load{For: time.Second, InFlight: poolInFlight}, systems)
	if err != nil {
		return err
	}
	title := fmt.Sprintf("%d in flight", poolInFlight)
	printResults(title, many, rateColumn, p99Column, cpuColumn, memoryColumn)
	b.judgePoolRate(where+", "+title+": ", many)

	var times []float64
	for _, size := range []int{*groupSize / 10, *groupSize} {
		group, err := race(ctx, fewRounds(), Load{Burst: size}, systems)
		if err != nil {
			return err
		}
		title := fmt.Sprintf("a group of %d", size)
		printResults(title, group, rateColumn, burstColumn, cpuColumn, memoryColumn)
		b.judgePoolRate(where+", "+title+": ", group)
		times = append(times, group[0].p50())
	}
	b.atMost(10, fmt.Sprintf("%s: a group of %d, ms, against a tenth of it", where, *groupSize), times[1], times[0])
	return nil
}

// named returns the result with a name, or nil.
func named(results []*result, name string) *result {
	for _, r := range results {
		if r.name == name {
			return r
		}
	}
	return nil
}

func poolPeers(results []*result) []*result {
	return slices.DeleteFunc(slices.Clone(results[1:]), func(r *result) bool { return r.name == onThreeServers })
}

func (b *bench) judgePoolRate(where string, results []*result) {
	b.judgeRate(where, results[0], poolPeers(results))
	if three := named(results, onThreeServers); three != nil {
		b.atLeast(0.5, where+"jobs/s on three servers against one", three.rate(), results[0].rate())
	}
}

// poolSyncs checks that each system waits for the disk. Every sync is held for so long that
// a job's time shows how many it waited for, one after another.
func poolSyncs(ctx context.Context, b *bench) error {
	const delay = 50 * time.Millisecond
	if err := b.installServer(); err != nil {
		return err
	}
	systems, err := b.startSystems(ctx, poolSystems(shellJobs), delayedDisk(0))
	if err != nil {
		return err
	}
	defer closeAll(systems)
	many, err := race(ctx, 1, Load{For: 500 * time.Millisecond, InFlight: poolInFlight}, systems)
	if err != nil {
		return err
	}
	printResults(fmt.Sprintf("%d in flight", poolInFlight), many, syncsColumn, countColumn)

	for _, s := range systems {
		s.disk.hold(delay)
	}
	single, err := race(ctx, 1, Load{For: time.Second}, systems)
	for _, s := range systems {
		s.disk.hold(0) // or closing would take long
	}
	if err != nil {
		return err
	}
	waited := func(r *result) float64 { return slices.Min(r.times()) / millis(delay) }
	printResults(fmt.Sprintf("one at a time, with each sync held for %s", delay), single, syncsColumn,
		column{"the quickest job, in syncs", func(r *result) string { return figure(waited(r)) }}, countColumn)
	for _, r := range single {
		if waited(r) < 2 || r.syncsPerJob < 2 {
			return fmt.Errorf("%s does not wait for two syncs, one for the job and one for its result", r.name)
		}
	}
	return nil
}
