package proc

// wrappers returns the pids of a sandbox's own programs: those that lack the job's
// id in their environment, and have a descendant with it. They take the job down
// with them when they die, so a job that is to clean up needs them to go last.
func (j Job) wrappers(live map[int]info) map[int]bool {
	found := map[int]bool{}
	for _, p := range live {
		if !j.marks(p) {
			continue
		}
		for above, ok := live[p.parent]; ok && !j.marks(above) && !found[above.PID]; above, ok = live[above.parent] {
			found[above.PID] = true
		}
	}
	return found
}
