package runner

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/procstate"
)

// A job's shell gets its command in a variable. In the shell's arguments
// `pgrep -f` and `pkill -f` would match it, which they do not in a caller's shell.
const (
	commandVariable = "JOBCAR_COMMAND"
	setupVariable   = "JOBCAR_SETUP" // what the shell runs first
	runSetup        = `eval "${` + setupVariable + `?}"`
)

// flatList matches one line, with no comment or parentheses outside quotes.
var flatList = regexp.MustCompile(`(?s)\A(?:[^\n#()'"\\]|\\[^\n]|'[^']*'|"(?:[^"\\]|\\.)*")*\n?\z`)

// isFlatList reports whether a command is plain enough to mean the same as an alias.
func isFlatList(command string) bool {
	return !strings.Contains(command, "<<") && flatList.MatchString(command)
}

// shellRun says how a job's shell is run.
type shellRun struct {
	argv []string
	// name is that of the POSIX shell which runs setup.
	name, setup string
	command     string
}

func newShellRun(rec *job.Record) shellRun {
	run := shellRun{name: filepath.Base(rec.Shell), command: job.Script(rec.Command, rec.Args)}
	switch {
	case slices.Contains([]string{"bash", "sh", "dash"}, run.name) && isFlatList(run.command):
		// With -c, a shell becomes the last program of such a list, which then gets the
		// job's signals and gives it its status. It does so for an alias, and not for eval.
		// An alias counts from the next line on.
		run.setup = `${BASH_VERSION+shopt -s expand_aliases}; alias ` + commandVariable + `="$` + commandVariable + `"; unset ` + commandVariable
		run.argv = []string{rec.Shell, "-c", runSetup + "\n" + commandVariable}
		run.command = strings.TrimSuffix(run.command, "\n")
	case slices.Contains([]string{"bash", "sh", "dash", "ash", "ksh", "mksh", "zsh"}, run.name):
		run.setup = `jobcar_command=$` + commandVariable + `; unset ` + commandVariable
		run.argv = []string{rec.Shell, "-c", runSetup + `; eval "$jobcar_command"`}
		if strings.Contains(run.command, "ERR") { // such a trap would fire once more, for the eval
			run.command += "\n\nexit"
		}
	default: // its language is unknown, so it can only be given -c
		run.name = "sh"
		run.setup = `unset ` + commandVariable + `; exec "$@"`
		run.argv = slices.Concat([]string{"/bin/sh", "-c", runSetup, "sh"}, rec.Argv())
	}
	run.argv = confine(rec, run.argv)
	return run
}

// addVariables adds those that the shell needs to run the command in state, which may be nil.
func (run shellRun) addVariables(set map[string]string, state *codec.ProcessState) {
	var takeOn string
	if state != nil {
		takeOn = procstate.ShellCommands(state, run.name)
	}
	set[setupVariable] = "unset " + setupVariable + "; " + takeOn + run.setup
	set[commandVariable] = run.command
}
