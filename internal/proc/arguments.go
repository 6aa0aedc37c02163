package proc

// Arguments returns a process's command line. It is empty if that cannot be read.
func Arguments(pid int) []string { return arguments(pid) }
