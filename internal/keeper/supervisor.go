package keeper

import (
	"context"
	"syscall"

	"github.com/jobcar/jobcar/internal/proc"
)

// These functions end the processes of a job whose Spawn has Supervisor set.

// stopSupervisor signals the main process alone, and gives it the job's grace to wind its
// children down in its own way.
func (j *job) stopSupervisor(tree *proc.Tree, root proc.ID) {
	tree.Members() // once the main process has exited, its children might not be recognised
	root.Signal(syscall.SIGTERM, syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(context.Background(), j.spawn.Grace)
	defer cancel()
	_ = proc.Until(ctx, func() bool { return !root.Alive() }) // either way, the tree is ended next
}

// endLeftovers ends the processes that remain after the main one has been reaped.
func (j *job) endLeftovers(root proc.ID) {
	tree := proc.NewTree(j.processes(root))
	tree.RootReaped()
	tree.End(context.Background(), j.spawn.Grace)
}
