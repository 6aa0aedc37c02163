package runner

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

// A group's jobs come by the thousand, and the group has one synced copy of all their input.
// So each is queued without a sync of its own, and a new sidecar writes its files again.

// CheckRoom refuses a group with more jobs for this runner than it can run or queue now.
func (r *Runner) CheckRoom(ctx context.Context, jobs int) error {
	if err := r.cfg.Disk.Check(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	queued := len(r.slots.queue)
	room := max(0, r.slots.maxJobs-r.slots.running) + r.cfg.Settings.MaxQueued - queued
	switch {
	case r.refusing:
		return errLeaving
	case jobs > room:
		return codec.ResourceExhausted.Errorf("the group has %d jobs for %s, which has room for %d: %d are running (max_jobs) and %d are queued (max_queued)",
			jobs, r.cfg.Name, max(0, room), r.slots.running, queued)
	}
	return nil
}

// Enqueue is Start for a process whose input the caller has on disk, and for which it has
// called CheckRoom. It returns at once. The job is durable after the table's next Sync.
func (r *Runner) Enqueue(ctx context.Context, rec job.Record, in Input) (job.Record, error) {
	if err := r.cfg.Disk.Reserve(ctx, int64(len(in.Stdin))); err != nil {
		return rec, err
	}
	rec.HasStdin = in.Stdin != ""
	rec.HasSchema = in.Schema != ""
	rec.InputUnsynced = true
	write := func(path string, data []byte) error { return os.WriteFile(path, data, 0o600) }
	if err := r.writeInput(rec, in, write); err != nil {
		return rec, err
	}
	admitted, err := r.admit(ctx, rec, true)
	return admitted.rec, err
}

// RestoreInput replaces the files that Enqueue wrote, which a power cut may have damaged.
// The job may be reading them.
func (r *Runner) RestoreInput(rec job.Record, in Input) error {
	return r.writeInput(rec, in, func(path string, data []byte) error {
		if err := os.WriteFile(path+".tmp", data, 0o600); err != nil {
			return errors.Join(err, os.Remove(path+".tmp"))
		}
		return os.Rename(path+".tmp", path)
	})
}

func (r *Runner) writeInput(rec job.Record, in Input, write func(path string, data []byte) error) error {
	files := map[string][]byte{home.QueuedFile: packInherited(in.Inherited), home.StdinFile: []byte(in.Stdin), home.SchemaFile: []byte(in.Schema)}
	if rec.Process.PID != 0 { // an environment is not kept past the spawn
		delete(files, home.QueuedFile)
	}
	for kind, data := range files {
		if len(data) == 0 {
			continue
		}
		if err := write(r.dir.Job(rec.ID).Scratch(kind), data); err != nil {
			return fmt.Errorf("cannot record the job: %w", err)
		}
	}
	return nil
}
