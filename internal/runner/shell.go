package runner

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
)

// A job's shell gets its command in a variable, not as an argument. Otherwise a command
// that uses `pgrep -f` or `pkill -f` would match its own shell.
const (
	commandVariable = "JOBCAR_COMMAND"
	setupVariable   = "JOBCAR_SETUP" // what the shell runs first
	runSetup        = `eval "${` + setupVariable + `?}"`
)

// flatList matches one line, with no comment or parentheses outside quotes.
var flatList = regexp.MustCompile(`(?s)\A(?:[^\n#()'"\\]|\\[^\n]|'[^']*'|"(?:[^"\\]|\\.)*")*\n?\z`)

// isFlatList reports whether a command is simple enough to behave the same when it is
// run as an alias.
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
		// With -c, a shell execs the last program of such a list, which then gets the job's
		// signals and gives it its status. It does so for an alias too, but not for eval.
		// An alias takes effect only on the next line, hence the newline.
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

// addVariables adds the variables that the shell needs to run the command. state, which
// may be nil, is the caller's umask and limits.
func (run shellRun) addVariables(set map[string]string, state *protocol.ProcessState) {
	var applyState string
	if state != nil {
		applyState = procstate.ShellCommands(state, run.name)
	}
	set[setupVariable] = "unset " + setupVariable + "; " + applyState + run.setup
	set[commandVariable] = run.command
}
