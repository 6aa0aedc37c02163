package runner

import (
	"maps"
	"strings"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/protocol"
)

// launchOrder is a job that has a slot, and is about to be spawned.
type launchOrder struct {
	rec       job.Record
	inherited Inherited
	variables map[string]string // from its Preparers
}

// launch makes the starts durable, and only then has the keeper spawn them.
func (r *Runner) launch(link *keeper.Link, orders ...launchOrder) {
	err := r.table.Sync()
	fault.At(fault.StartRecorded)
	for _, order := range orders {
		if err != nil {
			r.failToSpawn(order.rec.ID, "its start could not be recorded: "+err.Error())
			continue
		}
		// The keeper may be another than the one that the job was admitted with.
		if err := checkMasking(link, &order.rec); err != nil {
			r.failToSpawn(order.rec.ID, err.Error())
			continue
		}
		files := r.files(order.rec)
		artifact.MakeFolder(files)
		spawn := order.forKeeper(files, r.cfg)
		if err := addDriver(&spawn, &order.rec, files); err != nil {
			r.failToSpawn(order.rec.ID, err.Error())
			continue
		}
		link.Spawn(spawn)
		fault.At(fault.SpawnSent)
	}
}

// forKeeper translates a job's Spec into the keeper's terms.
func (o launchOrder) forKeeper(files home.Job, cfg Config) keeper.Spawn {
	rec := &o.rec
	shell := newShellRun(rec)
	variables := fileVariables(cfg.Home, files, rec.HasInputs())
	maps.Copy(variables, o.variables)
	paths := maps.Clone(variables)
	shell.addVariables(variables, o.inherited.State)
	spawn := keeper.Spawn{
		ID:          rec.ID,
		Argv:        shell.argv,
		Env:         withVariables(o.inherited.Env, variables),
		State:       o.inherited.State,
		Dir:         rec.Dir,
		Confined:    rec.Enclosed(),
		PTY:         rec.PTY,
		OpenStdin:   rec.OpenStdin,
		Watch:       watchOf(rec.Spec),
		MaxDuration: protocol.Millis(rec.MaxDurationMS),
		MaxOutput:   int64(cfg.Settings.MaxOutput),
		Grace:       cfg.Settings.StopGrace,
	}
	if rec.Wrapped() {
		wrap(&spawn, rec, files, paths, cfg)
	}
	if rec.HasSecrets() {
		spawn.Masking = &keeper.Masking{Secrets: o.inherited.Secrets, MaxTranscript: int64(cfg.Settings.MaxTranscript)}
	}
	if rec.HasStdin {
		spawn.Stdin = files.Scratch(home.StdinFile)
	}
	if d := rec.Daemon; d != nil {
		spawn.Daemon = &keeper.DaemonStart{Spec: d.Spec, Incarnation: d.Incarnation, StartsRequested: d.StartsRequested, Restarts: d.Restarts}
	}
	return spawn
}

// fileVariables tell a job where to write, in paths that need no quotes. They are made
// at its launch, since the link that such a path goes through may not outlast the queue.
func fileVariables(h home.Home, files home.Job, hasInputs bool) map[string]string {
	files = unquoted(h, files)
	variables := map[string]string{
		artifact.ResultVariable:    files.Scratch(home.ResultFile),
		artifact.HistoryVariable:   files.Scratch(home.HistoryFile),
		artifact.ArtifactsVariable: files.Scratch(home.ArtifactsDir),
	}
	if hasInputs {
		variables[artifact.InputsVariable] = files.Scratch(home.InputsDir)
	}
	return variables
}

// unquoted returns a job's files by paths that need no quotes.
func unquoted(h home.Home, files home.Job) home.Job {
	files.Session = home.Session(h.Unquoted() + strings.TrimPrefix(string(files.Session), string(h)))
	return files
}

// withVariables returns env, which is NAME=value separated by NUL, with the given values set.
func withVariables(env string, set map[string]string) string {
	entries := make([]string, 0, strings.Count(env, "\x00")+1+len(set))
	for entry := range strings.SplitSeq(env, "\x00") {
		name, _, _ := strings.Cut(entry, "=")
		if _, replaced := set[name]; !replaced {
			entries = append(entries, entry)
		}
	}
	for name, value := range set {
		entries = append(entries, name+"="+value)
	}
	return strings.Join(entries, "\x00")
}
