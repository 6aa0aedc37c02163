package pool

import (
	"errors"
	"maps"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// This file has the format of a message that several jobs share.

const sharedVersion = 1

// sharedBody is such a message's body. The jobs' ids are in subjects.JobsHeader, so that
// they can be counted without it.
type sharedBody struct {
	Version  int    `json:"v"`
	Priority string `json:"priority,omitempty"`
	// Bodies are what each job's message would have held, in the order of the ids.
	Bodies [][]byte `json:"bodies"`
}

// packShared returns the header and the body of a message for entries that may share one.
func packShared(entries []Entry) (nats.Header, []byte) {
	body := sharedBody{Version: sharedVersion, Priority: entries[0].Priority}
	var jobIDs []string
	for _, e := range entries {
		jobIDs = append(jobIDs, e.Job.ID)
		body.Bodies = append(body.Bodies, e.Body)
	}
	header := maps.Clone(entries[0].Header)
	header.Set(subjects.JobsHeader, strings.Join(jobIDs, " "))
	return header, marshal.Pack(body)
}

// sharedJobs returns the jobs that a queue's message lists, or nil if it is not a shared one.
func sharedJobs(m *bus.Stored) []Job {
	jobIDs := strings.Fields(m.Header.Get(subjects.JobsHeader))
	if len(jobIDs) == 0 || len(jobIDs) > rangeSize || subjects.StreamOf(m.Subject) != subjects.QueuedStream {
		return nil
	}
	job := jobOf(m)
	job.Sharing = Shared
	first, _ := rangeOf(jobIDs[0])
	var jobs []Job
	for _, job.ID = range jobIDs {
		if r, _ := rangeOf(job.ID); r != first || !ids.IsJob(job.ID) {
			return nil
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// countJobs returns how many jobs a queue's message was stored with.
func countJobs(m *bus.Stored) int { return max(1, len(sharedJobs(m))) }

// unpackShared returns the bodies of a shared message that lists so many jobs.
func unpackShared(m *bus.Stored, jobs int) ([][]byte, error) {
	var body sharedBody
	if err := marshal.UnpackVersioned("a message in "+subjects.QueueOf(m.Subject), sharedVersion, m.Data, &body); err != nil {
		return nil, err
	}
	if len(body.Bodies) != jobs {
		return nil, errors.New("a shared message does not hold the jobs that it lists")
	}
	return body.Bodies, nil
}
