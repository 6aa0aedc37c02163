package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"
)

const inFlight = 8

var (
	oneAtATime = Load{For: 150 * time.Millisecond, Lead: 3}
	together   = Load{For: 200 * time.Millisecond, Lead: 3, InFlight: inFlight}
	togetherIs = fmt.Sprintf("%d in flight", inFlight)
)

// contest starts the systems, and races them under each load.
func (b *bench) contest(ctx context.Context, specs []Spec, newDisk func() *disk, rounds int, loads ...Load) (all [][]*result, err error) {
	systems, err := b.startSystems(ctx, specs, newDisk)
	if err != nil {
		return nil, err
	}
	defer closeAll(systems)
	for _, l := range loads {
		results, err := race(ctx, rounds, l, systems)
		if err != nil {
			return nil, err
		}
		all = append(all, results)
	}
	return all, nil
}

func latency(ctx context.Context, b *bench) error {
	all, err := b.contest(ctx, allSystems(), realDisk, *rounds, oneAtATime)
	if err != nil {
		return err
	}
	b.latency = all[0]
	printResults("one at a time", b.latency, p50Column, p99Column, countColumn, cpuColumn, memoryColumn)
	b.judgeLatency("", b.latency)
	return nil
}

func throughput(ctx context.Context, b *bench) error {
	all, err := b.contest(ctx, allSystems(), realDisk, *rounds, together)
	if err != nil {
		return err
	}
	b.throughput = all[0]
	printResults(togetherIs, b.throughput, rateColumn, p99Column, cpuColumn, memoryColumn)
	b.judgeThroughput("", b.throughput)
	return nil
}

func interfaces(ctx context.Context, b *bench) error {
	specs := []Spec{bareSpec}
	for _, way := range []string{goClient, overNATS, rawJSON, overMCP, cli} {
		specs = append(specs, jobcarSpec(way, way))
	}
	all, err := b.contest(ctx, specs, realDisk, *rounds, oneAtATime, together)
	if err != nil {
		return err
	}
	printResults("one at a time", all[0], p50Column, p99Column, countColumn, cpuColumn)
	printResults(togetherIs, all[1], rateColumn, p99Column, cpuColumn)
	return nil
}

// syncs has a run of its own, because counting a sync slows it.
func syncs(ctx context.Context, b *bench) error {
	all, err := b.contest(ctx, allSystems()[1:], delayedDisk(0), fewRounds(), oneAtATime, together)
	if err != nil {
		return err
	}
	printResults("one at a time", all[0], syncsColumn, countColumn)
	printResults(togetherIs, all[1], syncsColumn, countColumn)
	return nil
}

// slowSync is what a sync takes on the slow disk.
const slowSync = 5 * time.Millisecond

func slowDisk(ctx context.Context, b *bench) error {
	const where = "slow disk: "
	if err := probeDisk(ctx, b, slowSync); err != nil {
		return err
	}
	// Those that sync nothing do not notice the disk.
	specs := slices.DeleteFunc(allSystems(), func(s Spec) bool { return s.Kind != bareSpec.Kind && !kinds[s.Kind].durable })
	all, err := b.contest(ctx, specs, delayedDisk(slowSync), *rounds,
		Load{For: 500 * time.Millisecond, Lead: 1}, Load{For: 300 * time.Millisecond, InFlight: inFlight})
	if err != nil {
		return err
	}
	printResults("one at a time", all[0], p50Column, p99Column, countColumn, syncsColumn)
	printResults(togetherIs, all[1], rateColumn, p99Column, syncsColumn)
	b.judgeLatency(where, all[0])
	b.judgeThroughput(where, all[1])
	return nil
}

// probeDisk shows what a sync takes, and how much the seccomp filter that delays it adds.
func probeDisk(ctx context.Context, b *bench, delay time.Duration) error {
	var systems []*system
	for _, probe := range []struct {
		name string
		disk *disk
	}{{"on this disk", nil}, {"intercepted", delayedDisk(0)()}, {fmt.Sprintf("intercepted, and held for %s", delay), delayedDisk(delay)()}} {
		s, err := b.startSystem(ctx, Spec{Name: probe.name, Kind: probeKind}, probe.disk)
		if err != nil {
			return err
		}
		defer s.close()
		systems = append(systems, s)
	}
	results, err := race(ctx, *rounds, Load{For: 50 * time.Millisecond, Lead: 1}, systems)
	if err == nil {
		printResults("a small write and its fsync, from Go", results, p50Column, column{"syncs counted for each", syncsColumn.cell})
	}
	return err
}

const probeKind = "probe"

func openProbe(_ context.Context, spec Spec) (opened, error) {
	file, err := os.CreateTemp(spec.Dir, "")
	return opened{one: func(context.Context) error {
		_, err := file.WriteAt([]byte("a small record"), 0)
		return cmp.Or(err, file.Sync())
	}}, err
}

// burstSystems is allSystems with one early way. Only River's does other work in a burst: it stores results in batches.
func burstSystems() []Spec {
	return slices.DeleteFunc(allSystems(), func(s Spec) bool { return s.Way == early && s.Kind != "River" })
}

func group(ctx context.Context, b *bench) error {
	all, err := b.contest(ctx, burstSystems(), realDisk, fewRounds(), Load{Burst: *groupSize, Grouped: true})
	if err != nil {
		return err
	}
	title := fmt.Sprintf("a group of %d", *groupSize)
	printResults(title, all[0], rateColumn, cpuColumn, memoryColumn)
	fmt.Printf("\njobcar uses `StartGroup`, and River `InsertMany`. The others have no such call, and submit %d at a time.\n", inFlight)
	b.judgeThroughput(title+": ", all[0])
	return nil
}

func burst(ctx context.Context, b *bench) error {
	const jobs = 10_000
	specs := append(burstSystems(), Spec{Name: "jobcar on a cluster", Kind: "jobcar", Way: goClient, Servers: 3})
	if err := b.installServer(); err != nil {
		return err
	}
	all, err := b.contest(ctx, specs, realDisk, fewRounds(), Load{Burst: jobs})
	if err != nil {
		return err
	}
	printResults("10,000 at once", all[0], rateColumn, cpuColumn, memoryColumn)
	fmt.Printf("\n%d submitters wait for no result. Bare spawn and task-spooler, which need a process for each waiting job, get %[1]d at a time.\n", inFlight)
	b.judgeThroughput("burst: ", all[0][:len(specs)-1])
	return nil
}

// bestDurable returns the peer that syncs and has the lowest cost, if one ran.
func bestDurable(peers []*result, cost func(*result) float64) (best *result) {
	for _, r := range peers {
		if r.durable && (best == nil || cost(r) < cost(best)) {
			best = r
		}
	}
	return best
}

// detached marks the ratios of a detached sidecar. The targets are for one in the submitter's process.
const detached = "detached: "

// judgeLatency takes results in the order of allSystems.
func (b *bench) judgeLatency(where string, results []*result) {
	b.judgeOverhead(where, results[0], results[1], results[3:])
	b.beside(func() { b.judgeOverhead(where+detached, results[0], results[2], results[3:]) })
}

// judgeOverhead compares what each adds to bare, which is nil for a job that does nothing.
func (b *bench) judgeOverhead(where string, bare, jobcar *result, peers []*result) {
	judge := func(at string, time func(*result) float64, needsMany bool) {
		peer := bestDurable(peers, time)
		if peer == nil {
			return
		}
		var floor float64
		if bare != nil {
			floor = time(bare)
		}
		overhead := time(jobcar) - floor
		if needsMany && (jobcar.tooFew() || peer.tooFew()) {
			overhead = math.NaN()
		}
		b.atMost(0.5, fmt.Sprintf("%soverhead at %s, ms, against %s", where, at, peer.name), overhead, time(peer)-floor)
	}
	judge("p50", (*result).p50, false)
	judge("p99", (*result).p99, true)
}

// judgeThroughput takes results in the order of allSystems.
func (b *bench) judgeThroughput(where string, results []*result) {
	b.judgeRate(where, results[1], results[3:])
	b.beside(func() { b.judgeRate(where+detached, results[2], results[3:]) })
}

func (b *bench) judgeRate(where string, jobcar *result, peers []*result) {
	if peer := bestDurable(peers, func(r *result) float64 { return -r.rate() }); peer != nil {
		b.atLeast(2, where+"jobs/s against "+peer.name, jobcar.rate(), peer.rate())
	}
}
