package sidecar

import (
	"context"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/store"
)

// Each job has a session of its own, named by its id, so that what it starts
// reports to it. That costs nothing until the job first calls.

// host returns the session with the given name, and opens it if it is a job's.
func (s *Sidecar) host(name string) (*session, error) {
	if open := s.served(name); open != nil {
		return open, nil
	}
	s.hosting.Lock()
	defer s.hosting.Unlock()
	if open := s.served(name); open != nil {
		return open, nil
	}
	if rec, err := s.runner.Get(name); err != nil || rec.Remote || rec.Status.Ended() {
		return nil, codec.NotFound.Errorf("session %s ended with its job; name another with --session", name)
	}
	ctx, cancel := context.WithTimeout(s.life, startPatience)
	defer cancel()
	opened, err := s.openSession(ctx, name)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.hosted[name] = opened
	s.mu.Unlock()
	s.calls.run(func() { s.closeWithJob(opened) })
	return opened, nil
}

// closeWithJob closes a job's session when the job ends. What that session is
// still owed then becomes dead letters.
func (s *Sidecar) closeWithJob(hosted *session) {
	select {
	case <-s.runner.Done(hosted.name):
	case <-hosted.inbox.Life().Done():
	case <-s.life.Done():
		return
	}
	s.busy.add(+1)
	defer s.busy.add(-1)
	if err := hosted.inbox.Close(s.life); err != nil {
		s.log.Warn("cannot close a job's session", "name", hosted.name, "error", err)
	}
	s.mu.Lock()
	delete(s.hosted, hosted.name)
	delete(s.series, hosted.name)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.life, leavePatience)
	defer cancel()
	s.leaveSession(ctx, hosted)
}

// jobEnded stops what a job started, unless it ended of its own accord.
func (s *Sidecar) jobEnded(rec store.Record) {
	if cause := rec.Outcome.Cause; cause == codec.Stopped || cause == codec.Timeout || cause == codec.Lost {
		s.calls.run(func() { _ = s.stopJobs(s.life, s.runner.Active(rec.ID)) }) // fails only as the sidecar leaves
	}
}
