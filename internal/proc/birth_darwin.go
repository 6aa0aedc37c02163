package proc

// Spawned runs spawn, and identifies the child whose pid it returns.
func Spawned(spawn func() (pid int, err error)) (ID, error) {
	pid, err := spawn()
	if err != nil {
		return ID{}, err
	}
	return Identify(pid), nil
}
