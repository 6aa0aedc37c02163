package proc

import (
	"strings"
)

// Environment returns the variables with which a process began. It is empty if
// they cannot be read.
func Environment(pid int) map[string]string {
	variables := map[string]string{}
	for entry := range strings.SplitSeq(string(environment(pid)), "\x00") {
		if name, value, found := strings.Cut(entry, "="); found {
			variables[name] = value
		}
	}
	return variables
}

// Parent returns the pid of a process's parent, or 0 if none can be seen.
func Parent(pid int) int {
	p, _ := stat(pid)
	return p.parent
}

// Command is a process, with its command line.
type Command struct {
	ID
	Args []string
}

// Services returns every process that jobcar launched and that sees the same files as this one.
func Services() (found []Command) {
	for _, p := range table() {
		if p.service && !p.zombie && sharesFiles(p.PID) {
			found = append(found, Command{p.ID, arguments(p.PID)})
		}
	}
	return found
}
