package settings

import (
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// Agents lists coding agents as NAME=COMMAND. Unlike the items of other lists, these may
// hold spaces and commas.
type Agents []string

// Commands returns each agent's command by its name.
func (a Agents) Commands() map[string]string {
	commands := map[string]string{}
	for _, entry := range a {
		name, command, _ := strings.Cut(entry, "=")
		commands[strings.TrimSpace(name)] = strings.TrimSpace(command)
	}
	return commands
}

func (a Agents) check() error {
	for name, command := range a.Commands() {
		if command == "" {
			return codec.InvalidArgument.Errorf("agent must be NAME=COMMAND, and %.64q has no command", name)
		}
		if err := subjects.CheckName(name); err != nil {
			return codec.InvalidArgument.Errorf("agent: %v", err)
		}
	}
	return nil
}
