package retention

import (
	"context"
	"errors"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/subjects"
)

// Run removes the bodies of deleted records, and makes room when results arrive, until the
// task group is cancelled. Now and then it also looks for stray bodies.
func (s *Stored) Run() {
	ctx := s.cfg.Tasks.Context()
	look := time.After(fault.Long(time.Minute))
	for {
		var err error
		var consumed <-chan time.Time // by when more jobs may have been
		if s.add(0) > s.goal() {
			consumed = time.After(minRetention / 4)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
			s.mu.Lock()
			released := s.released
			s.released = nil
			s.mu.Unlock()
			err = s.Remove(ctx, released...)
			_, roomErr := s.makeRoom(ctx, s.goal(), job.Now()-minRetention.Milliseconds())
			err = errors.Join(err, roomErr)
		case <-consumed:
			s.wake.Notify()
		case <-look:
			look = time.After(fault.Long(20 * time.Minute))
			err = s.removeStrays(ctx)
		}
		if err != nil && ctx.Err() == nil {
			s.cfg.Log.Warn("cannot remove stored files yet", "error", err)
		}
	}
}

// removeStrays removes the bodies that no record lists: those of a transfer or a removal
// that a crash cut short, and those of jobs whose records are in the session's old home.
func (s *Stored) removeStrays(ctx context.Context) error {
	if !s.cfg.Bus.HasBodies() || !s.cfg.KnowsAllJobs() {
		return nil
	}
	found, err := s.blobs.List(ctx, subjects.Places(subjects.Address(subjects.Any, s.cfg.Owners.Name())))
	if err != nil {
		return err
	}
	strays, err := s.pickStrays(found)
	for _, body := range strays {
		err = errors.Join(err, s.blobs.Remove(ctx, body.Place, body.Key))
	}
	return err
}

func (s *Stored) pickStrays(found []blob.Listed) (strays []blob.Listed, err error) {
	if len(found) == 0 {
		return nil, nil
	}
	var inputs []blob.Listed
	for _, body := range found {
		if body.Place.JobID() == "" {
			inputs = append(inputs, body)
		} else if s.isStrayOutput(body) {
			strays = append(strays, body)
		}
	}
	s.deciding.Lock()
	defer s.deciding.Unlock()
	if _, err := s.recount(); err != nil {
		return nil, err
	}
	for _, body := range inputs {
		// A start lists its inputs only once they are all stored, which takes less than this.
		isOld := time.Since(body.Began) > fault.Long(time.Hour)
		if isOld && s.listedBy[body.Key] == "" && !s.isHeld(body.Key) {
			strays = append(strays, body)
		}
	}
	return strays, nil
}

func (s *Stored) isStrayOutput(body blob.Listed) bool {
	rec, err := s.cfg.Store.Get(body.Place.JobID())
	switch {
	case codec.NotFound.Is(err): // unless it is consumed, it may be a dead letter's, or its result may be on the way
		inbox := s.cfg.Owners.Inbox(subjects.Name(body.Place.Owner()))
		return inbox != nil && inbox.Consumed(body.Place.JobID()) && time.Since(body.Began) > s.cfg.Settings.Retention
	case err != nil, !rec.Remote, !rec.Ended():
		return false
	}
	return body.Key != codec.OrZero(rec.Shipped).Key
}
