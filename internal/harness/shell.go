package harness

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
)

// adapterVariable is set, as HARNESS:ID or HARNESS:ID:AGENT, by the adapter of a
// harness that has no variable of its own.
const adapterVariable = "JOBCAR_CONVERSATION"

// idVariables are those in which a harness gives its shell the conversation's id.
var idVariables = map[string]Harness{"CLAUDE_CODE_SESSION_ID": Claude, "CODEX_THREAD_ID": Codex, "PI_SESSION_ID": Pi}

// ShellVariables lists the variables by which a command knows its conversation.
func ShellVariables() []string {
	return append(slices.Sorted(maps.Keys(idVariables)), adapterVariable)
}

// Shell is the conversation whose shell tool ran this process.
type Shell struct {
	Harness Harness
	Conversation
}

// CallingShell returns nil if no harness ran this process.
func CallingShell() (*Shell, error) {
	set := slices.DeleteFunc(ShellVariables(), func(name string) bool { return os.Getenv(name) == "" })
	set = innermost(set)
	switch {
	case len(set) == 0:
		return nil, nil
	case len(set) == 1:
		return shellOf(set[0])
	}
	first, err := shellOf(set[0])
	for _, name := range set[1:] {
		if other, _ := shellOf(name); err == nil && (other == nil || other.Harness != first.Harness || other.ID != first.ID) {
			return nil, codec.InvalidArgument.Errorf("cannot tell which conversation this is, as %s are all set; name a session with --session", strings.Join(set, ", "))
		}
	}
	if err != nil {
		return nil, err
	}
	return shellOf(set[len(set)-1]) // the adapter's, which may also name a subagent
}

// innermost narrows variables down to those that were set last. A harness that
// runs in another's shell has that one's variable, and does not have its own.
func innermost(variables []string) []string {
	for pid := os.Getppid(); len(variables) > 1 && pid != 0; pid = proc.Parent(pid) {
		env := proc.Environment(pid)
		if len(env) == 0 { // Codex, for one, keeps its own from being read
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
		return &Shell{idVariables[variable], Conversation{ID: value}}, nil
	}
	name, rest, _ := strings.Cut(value, ":")
	id, agent, _ := strings.Cut(rest, ":")
	h, err := Named(name)
	if err != nil || id == "" {
		return nil, codec.InvalidArgument.Errorf("%s must be HARNESS:ID, not %.64q; unset it, or name a session with --session", adapterVariable, value)
	}
	return &Shell{h, Conversation{ID: id, Agent: agent}}, nil
}
