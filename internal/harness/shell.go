package harness

import (
	"os"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// adapterVariable is set, as HARNESS:ID or HARNESS:ID:AGENT, by the adapter of a
// harness that has no variable of its own.
const adapterVariable = "JOBCAR_CONVERSATION"

// ShellVariables lists the variables from which a command learns its conversation.
// The adapter's own variable comes last.
func ShellVariables() []string {
	var names []string
	for _, h := range All {
		if h.shellVariable != "" {
			names = append(names, h.shellVariable)
		}
	}
	slices.Sort(names)
	return append(names, adapterVariable)
}

// Shell is the conversation whose shell tool ran this process.
type Shell struct {
	Harness *Harness
	Conversation
}

// CallingShell returns the conversation whose shell tool ran this process, or nil if
// no harness did.
func CallingShell() (*Shell, error) {
	set := slices.DeleteFunc(ShellVariables(), func(name string) bool { return os.Getenv(name) == "" })
	set = innermost(set)
	if len(set) == 0 {
		return nil, nil
	}
	shell, err := shellOf(set[0])
	if err != nil {
		return nil, err
	}
	// The variables must agree. The last is used, since the adapter's may also name a subagent.
	for _, name := range set[1:] {
		other, err := shellOf(name)
		if err != nil || other.Harness != shell.Harness || other.ID != shell.ID {
			return nil, codec.InvalidArgument.Errorf("cannot tell which conversation this is, as %s are all set; name a session with --session", strings.Join(set, ", "))
		}
		shell = other
	}
	return shell, nil
}

// innermost keeps the variables that were set nearest to this process. When one harness
// runs in the shell of another, both variables are set, but the inner harness's own
// environment has only the outer one's.
func innermost(variables []string) []string {
	for pid := os.Getppid(); len(variables) > 1 && pid != 0; pid = proc.Parent(pid) {
		env := proc.Environment(pid)
		if len(env) == 0 { // Codex, for one, does not let its environment be read
			continue
		}
		later := slices.DeleteFunc(slices.Clone(variables), func(name string) bool { return env[name] == os.Getenv(name) })
		if len(later) > 0 {
			return later
		}
	}
	return variables
}

func shellOf(variable string) (*Shell, error) {
	value := os.Getenv(variable)
	if variable != adapterVariable {
		h := find(func(h *Harness) bool { return h.shellVariable == variable })
		return &Shell{h, Conversation{ID: value}}, nil
	}
	name, rest, _ := strings.Cut(value, ":")
	id, agent, _ := strings.Cut(rest, ":")
	h, err := Named(name)
	if err != nil || id == "" {
		return nil, codec.InvalidArgument.Errorf("%s must be HARNESS:ID, not %.64q; unset it, or name a session with --session", adapterVariable, value)
	}
	return &Shell{h, Conversation{ID: id, Agent: agent}}, nil
}
