package delivery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/subjects"
)

// This file tells a session's new home of the jobs that RemoteJobs leaves out: those that are
// over, and those that ran in the old home. A repeated request must find them too.

// localJobDelay is how long a local job's entry waits for a write to share. Most jobs end
// sooner, and their entries go with their acknowledgements.
const localJobDelay = time.Second

// jobEnd is how a job ended, without any of its text.
type jobEnd struct {
	Cause    codec.Cause `json:"c"`
	ExitCode *int        `json:"x,omitempty"`
}

// endsOf returns how the given pending results ended, or nil if no other home will need to know.
func (x *index) endsOf(jobIDs []string) []jobEnd {
	if x.RemoteJobsHome == "" {
		return nil
	}
	ends := make([]jobEnd, len(jobIDs))
	for i, id := range jobIDs {
		if p := x.pending[id]; p != nil {
			ends[i] = p.end
		}
	}
	return ends
}

// endOf returns the end that a result reports. The cause is its runner's word, so its length is limited.
func endOf(result *codec.Result) jobEnd {
	const maxCause = 16
	if len(result.Cause) > maxCause {
		return jobEnd{}
	}
	return jobEnd{Cause: result.Cause, ExitCode: result.ExitCode}
}

// NoteLocalJob enters a job that runs in the given home. It does not wait, and the entry is
// written with the ledger's next record, or after localJobDelay with all others that wait.
func (in *Inbox) NoteLocalJob(home string, job RemoteJob) {
	job = in.remoteJobs.fit(job)
	in.mu.Lock()
	defer in.mu.Unlock()
	w := in.writer
	w.enqueueForNextWrite(event{Kind: eventLocalJob, RemoteJob: &job, Request: cmp.Or(in.index.RemoteJobsHome, home)})
	if w.queued.deadline == nil {
		w.queued.deadline = time.AfterFunc(localJobDelay, w.wake.Notify)
	}
}

// PastJob is a job that its owner's new home need not watch.
type PastJob struct {
	RemoteJob
	// ConsumedAt is 0 unless its result has been consumed.
	ConsumedAt int64
	// Outcome is nil unless the ledger has it.
	Outcome *codec.Outcome
	// Result is nil unless the streams have a copy that the session itself has written.
	Result *codec.Result
	// Dead says that its result became a dead letter.
	Dead bool

	local bool
}

// PastJobs returns the jobs that were consumed at or after since, those whose results are dead
// letters, and the others that NoteLocalJob entered. The oldest is first.
func (in *Inbox) PastJobs(ctx context.Context, since time.Time) ([]PastJob, error) {
	jobs := map[string]*PastJob{}
	err := scanEvents(ctx, in.cfg.Bus, in.cfg.Session, nil, func(e event) { applyToPastJobs(jobs, e, since.UnixMilli()) })
	if err == nil && len(jobs) > 0 {
		err = in.addOwnResults(ctx, jobs)
	}
	var past []PastJob
	for _, job := range jobs {
		expired := job.Dead && job.Result == nil && job.ConsumedAt == 0
		if job.ID != "" && !expired && (job.local || job.Dead || job.ConsumedAt != 0) {
			past = append(past, *job)
		}
	}
	slices.SortFunc(past, func(a, b PastJob) int { return cmp.Compare(a.AcceptedAt, b.AcceptedAt) })
	return past, err
}

func applyToPastJobs(jobs map[string]*PastJob, e event, consumedSince int64) {
	if e.RemoteJob != nil && e.RemoteJob.ID != "" {
		job := cmp.Or(jobs[e.RemoteJob.ID], &PastJob{})
		job.RemoteJob = *e.RemoteJob
		job.local = e.Kind == eventLocalJob
		jobs[job.ID] = job
	}
	for i, id := range e.Jobs {
		job := jobs[id]
		switch {
		case e.Kind == eventForgotten, e.Kind == eventMoved, e.Kind == eventAcked && e.At < consumedSince:
			delete(jobs, id)
		case e.Kind == eventAcked:
			if job == nil { // a quick job can be consumed before it is entered
				job = &PastJob{}
				jobs[id] = job
			}
			job.ConsumedAt = e.At
			job.Dead = false
			if i < len(e.Ends) && e.Ends[i].Cause != "" {
				job.Outcome = &codec.Outcome{Cause: e.Ends[i].Cause, ExitCode: e.Ends[i].ExitCode}
			}
		case e.Kind == eventDeadLettered && job != nil:
			job.Dead = true
		}
	}
}

// addOwnResults gives jobs the results that the session's own sidecars have stored. Only those
// can be believed without asking who had the job.
func (in *Inbox) addOwnResults(ctx context.Context, jobs map[string]*PastJob) error {
	b, session := in.cfg.Bus, in.cfg.Session
	isOwn := func(subject string) bool { return subjects.OriginOf(subject).Writer == in.cfg.host() }
	err := scanDeadLetters(ctx, b, session, subjects.Any, func(ref bus.Ref, dead codec.DeadLetter) error {
		if job := jobs[dead.JobID]; job != nil && isOwn(ref.Subject) {
			job.Result = &dead.Result
		}
		return nil
	})
	if err != nil {
		return err
	}
	return b.Scan(ctx, subjects.ResultStream, subjects.Results(session), 0, func(stored *bus.Stored) error {
		if !isOwn(stored.Subject) {
			return nil
		}
		m, _ := decodeResultMessage(stored) // an unreadable one would not be delivered either
		for _, result := range codec.OrZero(m).Results {
			if job := jobs[result.JobID]; job != nil {
				job.Result = &result
			}
		}
		return nil
	})
}
