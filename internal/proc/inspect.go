package proc

import "strings"

// Invocation is how a running process was started.
type Invocation struct {
	Program string // the path of its executable
	Args    []string
	Env     []string
	Parent  int
}

// InvocationOf reads how a process was started. It fails for another user's process.
func InvocationOf(pid int) (Invocation, error) {
	invocation, err := readInvocation(pid)
	invocation.Parent = Parent(pid)
	return invocation, err
}

// Environment returns the variables that a process was started with. It is empty
// if they cannot be read.
func Environment(pid int) map[string]string {
	variables := map[string]string{}
	for _, entry := range environment(pid) {
		if name, value, found := strings.Cut(entry, "="); found {
			variables[name] = value
		}
	}
	return variables
}

// Parent returns the pid of a process's parent, or 0 if that cannot be seen.
func Parent(pid int) int {
	p, _ := stat(pid)
	return p.parent
}

// Command is a process with its command line.
type Command struct {
	ID
	Args []string
}

// Services returns the running jobcar services that see the same file system as this process.
func Services() (found []Command) {
	for _, p := range table() {
		if p.service && !p.zombie && sharesMounts(p.PID) {
			invocation, _ := readInvocation(p.PID) // if it has just exited, Args is empty
			found = append(found, Command{p.ID, invocation.Args})
		}
	}
	return found
}
