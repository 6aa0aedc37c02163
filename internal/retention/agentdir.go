package retention

import (
	"cmp"
	"os"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
)

// A coding agent finds its conversation by its directory's path. So a directory that was made
// for its first job keeps that job's name, and stays until the last job that ran in it goes.

// removeFiles removes a job's files, and its directory unless another job still has that.
func (s sessionStore) removeFiles(id string, rec job.Record) error {
	if err := artifact.RemoveAll(s.dir.Job(id)); err != nil {
		return err
	}
	if rec.Agent == nil {
		return nil
	}
	first := cmp.Or(rec.Agent.DirOf, id)
	if s.dirInUse(first, id) {
		return nil
	}
	return artifact.RemoveKeptDir(s.dir.Job(first))
}

// dirInUse reports whether the directory that was made for the job first is still that of
// any job but the one named except.
func (s sessionStore) dirInUse(first, except string) bool {
	jobIDs := []string{first}
	resumers, _ := os.ReadDir(s.dir.Job(first).Scratch(home.ResumersDir)) // most have none
	for _, entry := range resumers {
		jobIDs = append(jobIDs, entry.Name())
	}
	return slices.ContainsFunc(jobIDs, func(id string) bool {
		rec, err := s.store.Get(id)
		return id != except && !codec.NotFound.Is(err) && !rec.Evicted
	})
}
