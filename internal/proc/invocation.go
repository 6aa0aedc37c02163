package proc

// Invocation is how a running process was started.
type Invocation struct {
	Program string // the path of its executable
	Args    []string
	Env     []string
	Parent  int
}

// InvocationOf reads how a process was started. It fails for another user's.
func InvocationOf(pid int) (Invocation, error) {
	invocation, err := readInvocation(pid)
	if p, found := stat(pid); found {
		invocation.Parent = p.parent
	}
	return invocation, err
}
