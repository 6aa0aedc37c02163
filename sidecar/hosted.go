package sidecar

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/jobcar/jobcar/codec"
)

// Each job has a session of its own, named by its id, so that what it starts
// reports to it. That costs nothing until the job first calls, or is written to.

// host returns the session with the given name, and opens it if it is a job's.
func (s *Sidecar) host(name string) (*session, error) {
	if open := s.served(name); open != nil {
		return open, nil
	}
	if rec, err := s.runner.Get(name); err != nil || rec.Remote || rec.Status.Ended() {
		return nil, sessionEnded(name)
	}
	return s.openHosted(name)
}

func sessionEnded(name string) error {
	return codec.NotFound.Errorf("session %s ended with its job; name another with --session", name)
}

func (s *Sidecar) openHosted(name string) (*session, error) {
	opened, err, _ := s.hosting.Do(name, func() (any, error) {
		if open := s.served(name); open != nil {
			return open, nil
		}
		// Recorded first, so that a later sidecar closes it if this one cannot.
		if err := s.runner.SetHosted(name, true); err != nil {
			return nil, err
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
	})
	if err != nil {
		return nil, err
	}
	return opened.(*session), nil
}

// persist repeats step until it works, or the sidecar leaves.
func (s *Sidecar) persist(what string, step func() error) error {
	pace := backoff.WithContext(backoff.NewExponentialBackOff(backoff.WithMaxElapsedTime(0)), s.life)
	return backoff.RetryNotify(step, pace, func(err error, _ time.Duration) { s.log.Warn("cannot "+what+" yet", "error", err) })
}

// rehost opens again the session of a job that an earlier sidecar served.
func (s *Sidecar) rehost(jobID string) {
	s.calls.run(func() {
		_ = s.persist("open a job's session", func() error { // the next sidecar tries again
			_, err := s.openHosted(jobID)
			if codec.NotFound.Is(err) {
				return nil
			}
			return err
		})
	})
}

// closeWithJob closes a job's session when the job ends, however it does. Nobody
// is left to take results, so its jobs are stopped, and what it is still owed
// becomes dead letters.
func (s *Sidecar) closeWithJob(hosted *session) {
	select {
	case <-s.runner.Done(hosted.name):
	case <-s.life.Done():
		return
	}
	s.busy.add(+1)
	defer s.busy.add(-1)
	if err := s.stopJobs(s.life, s.runner.Active(hosted.name)); err != nil {
		s.log.Warn("a job of an ended job may still be running", "parent", hosted.name, "error", err)
	}
	s.flush(s.life, hosted.name)
	if s.persist("close a job's session", func() error {
		select {
		case <-hosted.inbox.Context().Done(): // another sidecar has taken this one's place
			return nil
		default:
			return hosted.inbox.Close(s.life)
		}
	}) != nil {
		return
	}
	s.mu.Lock()
	delete(s.hosted, hosted.name)
	delete(s.series, hosted.name)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(s.life, leavePatience)
	defer cancel()
	s.leaveSession(ctx, hosted)
	_ = s.runner.SetHosted(hosted.name, false) // else the next sidecar closes it again
}

// unreadMessages returns how many messages wait in a job's own session.
func (s *Sidecar) unreadMessages(jobID string) int {
	hosted := s.served(jobID)
	if hosted == nil {
		return 0
	}
	_, messages := hosted.inbox.Pending()
	return messages
}
