package keeper

import (
	"context"
	"syscall"

	"github.com/jobcar/jobcar/internal/proc"
)

// These functions end the processes of a job whose Spawn has Supervisor set.

// stopSupervised gives the main process the job's grace to wind its children down in its
// own way, and then ends what is left. It returns how many processes could not be ended.
func (j *job) stopSupervised(root proc.ID) (survivors int) {
	tree := proc.NewTree(j.processes(root))
	tree.Members() // once the main process has exited, its children may no longer be recognised
	root.Signal(syscall.SIGTERM, syscall.SIGCONT)
	ctx, cancel := context.WithTimeout(context.Background(), j.spawn.Grace)
	defer cancel()
	_ = proc.Until(ctx, func() bool { return !root.Alive() }) // after a timeout, End deals with it
	return tree.End(context.Background(), j.spawn.Grace)
}

// endLeftovers ends the processes that remain after the main one has been reaped. It
// returns how many could not be ended.
func (j *job) endLeftovers(root proc.ID) (survivors int) {
	tree := proc.NewTree(j.processes(root))
	tree.RootReaped()
	return tree.End(context.Background(), j.spawn.Grace)
}
