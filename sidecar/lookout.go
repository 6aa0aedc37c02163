package sidecar

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
)

// outpost is what an owner knows of a runner that has jobs of its.
type outpost struct {
	instance string
	// unseen counts only rounds that began and ended without a sign of the runner,
	// and with JetStream in reach. So the owner's own outage or sleep is not in it.
	unseen time.Duration
	missed bool
}

// keepLookout looks for the runners of remote jobs, for as long as there are any.
// Silence is the only sign of a machine that has gone.
func (s *Sidecar) keepLookout() {
	round := min(s.cfg.Settings.LostAfter/10, 30*time.Second)
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.toLookOut:
		}
		s.busy.add(+1)
		posts := map[string]*outpost{}
		for n := 1; s.pause(round); n++ {
			if !s.lookOut(posts, round, time.Duration(n)*round%(s.cfg.Settings.LostAfter/2) < round) {
				break
			}
		}
		s.busy.add(-1)
	}
}

// pause reports false if the sidecar leaves first.
func (s *Sidecar) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-s.life.Done():
	}
	return s.life.Err() == nil
}

// lookOut makes one round, and reports whether there was anything to look for.
// A thorough one also mends what lost news has left out of date.
func (s *Sidecar) lookOut(posts map[string]*outpost, round time.Duration, thorough bool) bool {
	jobs := s.runner.Elsewhere()
	var looking sync.WaitGroup
	defer looking.Wait()
	for runner := range posts {
		if jobs[runner] == nil {
			delete(posts, runner)
		}
	}
	for runner, ids := range jobs {
		if posts[runner] == nil {
			posts[runner] = &outpost{}
		}
		post := posts[runner]
		looking.Go(func() {
			if runner != "" && s.lookFor(runner, post, round, ids) || thorough && !post.missed {
				s.refreshAll(ids)
			}
		})
	}
	return len(jobs) > 0
}

// lookFor reports whether the runner has restarted since it was last seen.
func (s *Sidecar) lookFor(runner string, post *outpost, round time.Duration, ids []string) (restarted bool) {
	ctx, cancel := context.WithTimeout(s.life, arrivalPatience)
	defer cancel()
	began := time.Now()
	link := s.bus.ConnContext()
	seen, err := delivery.PingSession(ctx, s.bus, runner, delivery.Ping{})
	if seen != nil {
		restarted = post.instance != seen.Instance
		*post = outpost{instance: seen.Instance}
		return restarted
	}
	// This also finds a result that the runner published just before it went.
	missed := err == nil && s.root.inbox.Sync(ctx) == nil && link.Err() == nil
	if missed && post.missed {
		post.unseen += round + time.Since(began)
	}
	post.missed = missed
	if post.unseen >= s.cfg.Settings.LostAfter {
		s.lose(s.life, ids, fmt.Sprintf("its runner %s was not seen for %s (lost_after); it was not run again", runner, s.cfg.Settings.LostAfter))
	}
	return false
}

func (s *Sidecar) refreshAll(ids []string) {
	var asking errgroup.Group
	asking.SetLimit(16)
	for _, id := range ids {
		asking.Go(func() error {
			rec, err := s.runner.Get(id)
			if owner := s.served(rec.Owner); err == nil && owner != nil && !rec.Status.Ended() {
				_ = owner.inbox.RenewAssignment(s.life, id) // there is another round
				_, _ = s.refresh(s.life, rec)
			}
			return nil
		})
	}
	_ = asking.Wait()
}

// lose ends jobs as lost, unless their results turn out to be in the stream.
func (s *Sidecar) lose(ctx context.Context, ids []string, why string) {
	settled := map[*session]bool{nil: true}
	for _, id := range ids {
		rec, err := s.runner.Get(id)
		if owner := s.served(rec.Owner); err == nil && !settled[owner] {
			err = owner.inbox.Sync(ctx)
			settled[owner] = err == nil
		}
		if err == nil && unstarted(rec) && !rec.Status.Ended() { // its runner claimed it, and left it in the queue
			err = s.unqueue(ctx, rec)
		}
		if err == nil {
			err = s.runner.Conclude(id, codec.Outcome{Cause: codec.Lost, Detail: why})
		}
		if err != nil && ctx.Err() == nil {
			s.log.Warn("cannot call a job lost yet", "job", id, "error", err)
		}
	}
}
