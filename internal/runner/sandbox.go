package runner

import (
	"maps"
	"slices"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/internal/job"
)

// ExportsVariable carries a confined job's env past its sandbox program. That
// program runs unconfined, so it must not see a job's LD_PRELOAD or NODE_OPTIONS.
const ExportsVariable = "JOBCAR_EXPORTS"

// applyExports runs inside the sandbox, and then becomes the job's shell.
const applyExports = `eval "${` + ExportsVariable + `?was dropped by the sandbox}" && unset ` + ExportsVariable + ` && exec "$@"`

// Exports returns the value of ExportsVariable that sets env.
func Exports(env map[string]string) string {
	if len(env) == 0 {
		return ":"
	}
	words := []string{"export"}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		words = append(words, name+"="+env[name])
	}
	return shellescape.QuoteCommand(words)
}

// confine returns the command line that runs argv inside the job's sandbox, if it has one.
func confine(rec *job.Record, argv []string) []string {
	if !rec.Confined() {
		return argv
	}
	return slices.Concat(rec.Sandbox, []string{"/bin/sh", "-c", applyExports, "sh"}, argv)
}
