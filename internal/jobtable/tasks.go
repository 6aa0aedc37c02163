package jobtable

import (
	"cmp"
	"slices"
)

// RemoteTasksByRunner is RemoteByRunner for the jobs that are for workers, oldest first.
func (t *Table) RemoteTasksByRunner() map[string][]string {
	type task struct {
		id, runner string
		order      uint64
	}
	var tasks []task
	t.mu.Lock()
	for id, e := range t.active {
		if e.remote && e.forWorker {
			tasks = append(tasks, task{id, e.runner, e.order})
		}
	}
	t.mu.Unlock()
	slices.SortFunc(tasks, func(a, b task) int { return cmp.Compare(a.order, b.order) })
	jobIDs := map[string][]string{}
	for _, each := range tasks {
		jobIDs[each.runner] = append(jobIDs[each.runner], each.id)
	}
	return jobIDs
}
