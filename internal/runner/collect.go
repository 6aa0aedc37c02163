package runner

import (
	"context"

	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

// Collector adds to a job's result what takes long to gather, such as its files.
type Collector interface {
	// Collect is called for every job that has ended, before its result is stored, with no
	// lock held. ctx ends when the sidecar leaves, and the next one then calls it again.
	// What cannot be collected is reported with Kept.Note.
	Collect(ctx context.Context, ended *Ended)
}

// Ended is a job whose result is being put together.
type Ended struct {
	Record job.Record
	Files  home.Job
	// Launched is false for a job that ended in the queue, or while it was prepared.
	Launched bool
	// Kept stores the files that the result points to. They are synced after the last Collector.
	Kept *artifact.Artifacts
	Text *job.Text
}
