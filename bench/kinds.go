package main

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

// kind is a job system, set up in one way.
type kind struct {
	open func(context.Context, Spec) (opened, error)
	// work runs in a process of its own, for a kind that calls startWorker. It may return once the worker has started.
	work    func(ctx context.Context, address string) error
	durable bool
	// ownNetwork is for a server that would call out. Restate asks GitHub for its latest release, even with telemetry off.
	ownNetwork bool
	// maxBurst, if set, is the most jobs that a slow system gets in a burst or a group, so that it holds up no run.
	maxBurst int
	// version asks the programs themselves.
	version      func() string
	setup, syncs string
}

const (
	jobcarSyncs   = "the start, the end, the result with its offer, and the acknowledgement"
	postgresSyncs = "every commit (`fsync` and `synchronous_commit` on)"
	redisSyncs    = "every write (`appendfsync always`)"
)

var kinds = map[string]kind{
	"bare spawn": {open: openBare, setup: "`exec.Command`, with the output thrown away", syncs: "nothing"},
	"jobcar": {open: openJobcar, durable: true, setup: "default settings; a background start, then a wait that consumes",
		syncs: jobcarSyncs},
	embeddedKind: {open: openEmbedded, durable: true, setup: "as jobcar, with `sidecar.Start` in the submitter's process", syncs: jobcarSyncs},
	"task-spooler": {open: openSpooler, version: func() string { return versionOf("tsp", "-V") },
		setup: "`tsp -f -n`: one call that queues, runs and waits, and stores no output", syncs: "nothing: memory only"},
	"asynq": {open: openAsynq(false), version: asynqVersion,
		setup: asynqSetup, syncs: "nothing: no append-only file, no snapshots"},
	"asynq, synced": {open: openAsynq(true), durable: true, version: asynqVersion,
		setup: asynqSetup, syncs: redisSyncs},
	featuresKind: {open: openFeatures},
	probeKind:    {open: openProbe},
	"River": {open: openRiver, durable: true, version: riverVersion,
		setup: riverSetup, syncs: postgresSyncs},

	poolKind: {open: openPool, work: workPool, durable: true,
		setup: "stock servers with a fleet's credentials; a sidecar each for the submitter and the runner or Go worker; a group is `StartGroup` and `WaitGroup`",
		syncs: "every write to JetStream, and each sidecar's journal"},
	"Restate": {open: openRestate, work: workRestate, durable: true, ownNetwork: true, version: restateVersion,
		setup: restateSetup, syncs: "its log, as by default"},
	"Temporal": {open: openTemporal, work: workTemporal, durable: true, maxBurst: 200, version: temporalVersion,
		setup: temporalSetup, syncs: "every commit (`synchronous=FULL`)"},
	"DBOS": {open: openDBOS, work: workDBOS, durable: true, version: dbosVersion,
		setup: dbosSetup, syncs: postgresSyncs},
	"River, separate worker": {open: openRiverPool, work: workRiver, durable: true, version: riverVersion,
		setup: riverPoolSetup, syncs: postgresSyncs},
	"asynq, separate worker": {open: openAsynqPool, work: workAsynq, durable: true, version: asynqVersion,
		setup: asynqPoolSetup, syncs: redisSyncs},
}

// early is the way of a queue whose worker hands over a result before storing
// it. That is faster, and a crash in between runs the job again.
const early = "early"

// ran holds the kinds that this run has started.
var ran = map[string]bool{}

func jobcarSpec(name, way string) Spec {
	return Spec{Name: name, Kind: "jobcar", Way: way, Flags: strings.Fields(*extraFlags)}
}

var bareSpec = Spec{Name: "bare spawn", Kind: "bare spawn"}

// allSystems returns bare spawn, jobcar with its sidecar in the submitter's process and detached, and then the peers.
func allSystems() []Spec {
	embedded := Spec{Name: embeddedKind, Kind: embeddedKind, Flags: strings.Fields(*extraFlags)}
	return append([]Spec{bareSpec, embedded, jobcarSpec("jobcar, detached", goClient)}, peers()...)
}

func peers() []Spec {
	return slices.DeleteFunc([]Spec{
		{Name: "task-spooler", Kind: "task-spooler"},
		{Name: "asynq", Kind: "asynq"},
		{Name: "asynq, synced", Kind: "asynq, synced"},
		{Name: "asynq, synced, early", Kind: "asynq, synced", Way: early},
		{Name: "River", Kind: "River"},
		{Name: "River, early", Kind: "River", Way: early},
	}, func(s Spec) bool { return leftOut(s.Name) })
}

func leftOut(name string) bool { return regexp.MustCompile(*without).MatchString(name) }

func printSystems() {
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(ran)) {
		k := kinds[name]
		version := ""
		if k.version != nil {
			version = k.version()
		}
		rows = append(rows, []string{name, version, k.setup, k.syncs})
	}
	if rows == nil {
		return
	}
	fmt.Println("\n## systems")
	table([]string{"system", "version", "setup", "syncs"}, rows)
	fmt.Printf(`
PostgreSQL and Redis are reached by Unix sockets. A queue has %d workers, which look for work every %s. Unless they are
*separate*, those of asynq and River run in the submitter's process, store the output, and then hand it over in memory. An *early*
one hands it over first, so that the submitter may hold a result which a crash would lose. No peer records that a result was
received. Targets are judged against the best peer that syncs, early or not. CPU is that of the submitter, the servers and the jobs together.
`, workers, *poll)
}

func moduleVersion(path string) string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == path {
				return strings.TrimPrefix(module.Version, "v")
			}
		}
	}
	return "unknown"
}
