package runner

import (
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// A wrapper (`up --wrap`) runs with the runner's rights, so nothing that a job's sender
// chose may reach it as a variable: LD_PRELOAD or PATH would replace it. The job's own
// variables are set only inside it:
//
//	sh -c 'exec WRAPPER "$@"'  env JOBCAR_JOB_ID=… JOBCAR_COMMAND=…  sh -c applyEnv  SHELL -c …
//
// jobcar's variables are arguments, so they also pass a wrapper that drops the environment,
// as sudo and docker do. The rest may be secret, and so are in envVariable.

// Variables that a wrapper has, besides those that name the job's files.
const (
	envVariable       = "JOBCAR_ENV"
	outputsVariable   = "JOBCAR_OUTPUTS"
	ownDirVariable    = "JOBCAR_OWN_DIR"
	socketDirVariable = "JOBCAR_SOCKET_DIR"
)

// unexportID keeps the job's id out of the wrapper's environment, though its command line
// may use it. A stop then signals the job before the wrapper. See proc.Job.
const unexportID = `id=$` + proc.JobVariable + `; unset ` + proc.JobVariable + `; ` + proc.JobVariable + `=$id; `

// These run inside the wrapper. With `command`, the shell goes on past a variable that it keeps read-only.
const (
	requireEnv = `: "${` + envVariable + `?was dropped by the wrapper, which must pass it on to a job with env or secret}"; `
	applyEnv   = `eval "${` + envVariable + `:+command export $` + envVariable + `}"; unset ` + envVariable + `; exec "$@"`
)

// argumentVariables are passed as arguments, as are those that name the job's files.
var argumentVariables = []string{
	proc.JobVariable, home.Variable, home.SessionVariable, home.ParentVariable, home.RunnerVariable, commandVariable, setupVariable,
}

// wrap makes a spawn run under the job's wrapper. paths are the variables that name the job's files.
func wrap(spawn *keeper.Spawn, rec *job.Record, files home.Job, paths map[string]string, cfg Config) {
	outer := service.Inherit(service.BasicVariables, cfg.Settings.PassEnv)
	arguments := []string{"/usr/bin/env"}
	var exports []string
	for entry := range strings.SplitSeq(spawn.Env, "\x00") {
		name, _, _ := strings.Cut(entry, "=")
		_, isPath := paths[name]
		switch {
		case isPath || slices.Contains(argumentVariables, name):
			arguments = append(arguments, entry)
		case slices.Contains(outer, entry), name == proc.KeeperVariable: // the wrapper may set these otherwise
		case protocol.IsShellVariable(name):
			exports = append(exports, entry)
		}
	}
	exports = append(exports, home.TokenVariable+"="+rec.WrapToken)

	given := maps.Clone(paths)
	given[proc.JobVariable] = rec.ID
	given[home.Variable] = string(cfg.Home)
	given[home.SessionVariable] = rec.ID
	given[home.RunnerVariable] = cfg.Name
	given[home.ParentVariable] = subjects.Name(rec.Owner)
	given[envVariable] = shellescape.QuoteCommand(exports)
	given[outputsVariable] = unquoted(cfg.Home, files).Scratch(home.WritableDir)
	given[socketDirVariable] = files.Session.WrappedJobs().Dir
	if dir := ownDir(rec, files); dir != "" {
		given[ownDirVariable] = dir
	}
	script := applyEnv
	if rec.HasEnv {
		script = requireEnv + applyEnv
	}
	spawn.Env = withVariables(strings.Join(outer, "\x00"), given)
	spawn.Argv = slices.Concat([]string{"/bin/sh", "-c", unexportID + settings.WrapScript(rec.Wrap), "wrap"}, arguments, []string{"/bin/sh", "-c", script, "sh"}, spawn.Argv)
}

// ownDir returns the directory that was made for the job, or for the coding agent that it
// resumes, or "". It never returns one that the job's sender named.
func ownDir(rec *job.Record, files home.Job) string {
	if rec.OwnDir {
		return rec.OwnDirIn(files)
	}
	if rec.Agent != nil && rec.Agent.DirOf != "" {
		if kept := files.Session.Job(rec.Agent.DirOf).Scratch(home.KeptWorkDir); strings.HasPrefix(rec.Dir, kept) {
			return kept
		}
	}
	return ""
}

// restartArgv returns the command line for a running daemon's next process, or nil if
// it keeps the one that it has. Only a caller's sandbox can change.
func restartArgv(rec *job.Record) []string {
	if rec.Wrapped() {
		return nil
	}
	return newShellRun(rec).argv
}
