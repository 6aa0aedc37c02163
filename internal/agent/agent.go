// Package agent knows the coding agents that can run as jobs: how each is started and made
// to ask, and which edits the permit "edits" covers. It also defines the two files that a
// sidecar and a job's driver exchange. Package driver speaks to the agent itself.
package agent

import (
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/settings"
)

// Definition says how to run an agent.
type Definition struct {
	// Command is a shell command that speaks the Agent Client Protocol on its stdin and stdout.
	Command string `json:"command"`
	// Package is what npm installs it from. It is empty if the user gave the command.
	Package string `json:"package,omitempty"`
	// AskingMode is the session mode that makes it ask before it acts. AskingSetup is shell
	// code to the same end, which runs before Command.
	AskingMode  string `json:"asking_mode,omitempty"`
	AskingSetup string `json:"asking_setup,omitempty"`
	NeverAsks   bool   `json:"never_asks,omitempty"`
	// EchoesWrites says that it writes each file itself, but also asks its client to, and
	// prints a stack trace if that is declined.
	EchoesWrites bool `json:"echoes_writes,omitempty"`
}

// definitions returns the named agents and the added ones. One that is added under a
// known name only has another command, and is made to ask in the same way.
func definitions(added settings.Agents) map[string]Definition {
	all := maps.Clone(named)
	for name, command := range added.Commands() {
		definition := all[name]
		definition.Command = command
		definition.Package = ""
		all[name] = definition
	}
	return all
}

// Find returns the definition of an agent.
func Find(name string, added settings.Agents) (Definition, error) {
	all := definitions(added)
	definition, found := all[name]
	if !found {
		return definition, codec.InvalidArgument.Errorf("there is no agent %.64q, only %s; `jobcar up --agent NAME=COMMAND` adds one where the job runs",
			name, strings.Join(slices.Sorted(maps.Keys(all)), ", "))
	}
	return definition, nil
}

// Available returns the sorted names of the added agents, and of the named ones that are
// installed. path is a value of PATH.
func Available(added settings.Agents, path string) []string {
	all := definitions(added)
	maps.DeleteFunc(all, func(_ string, d Definition) bool { return d.Missing(path) })
	return slices.Sorted(maps.Keys(all))
}

// Missing reports whether the program of a named agent is not on path, a value of PATH.
// Whether a user's own command works shows only when it is run.
func (d Definition) Missing(path string) bool {
	return d.Package != "" && !slices.ContainsFunc(filepath.SplitList(path), func(dir string) bool {
		_, err := exec.LookPath(dir + "/" + d.program())
		return err == nil
	})
}

// Script returns the shell command that starts the agent. It first reads AskingSetup from
// its stdin, as SetupLine. A sandbox or a wrapper may not pass variables or files on, and
// the setup is too long for a command that each view of the job shows.
func (d Definition) Script() string {
	if d.AskingSetup == "" {
		return d.Command
	}
	return `read -r setup && eval "$(printf %b "$setup")" || exit; ` + d.Command
}

// SetupLine returns what Script reads before it starts the agent.
func (d Definition) SetupLine() string {
	if d.AskingSetup == "" {
		return ""
	}
	return strings.NewReplacer(`\`, `\\`, "\n", `\n`).Replace(d.AskingSetup) + "\n"
}

// InstallHint says what to do about a missing program.
func (d Definition) InstallHint() string {
	if d.Package == "" {
		return "correct its command with `jobcar up --agent`"
	}
	return "install " + d.program() + " with `npm install -g " + d.Package + "`"
}

func (d Definition) program() string {
	program, _, _ := strings.Cut(d.Command, " ")
	return program
}

// ChooseMode returns the asking mode among those that the agent offers, or "" if there is none.
func (d Definition) ChooseMode(offered []string) string {
	candidates := usualAskingModes
	if d.AskingMode != "" {
		candidates = []string{d.AskingMode}
	}
	for _, mode := range candidates {
		if slices.Contains(offered, mode) {
			return mode
		}
	}
	return ""
}
