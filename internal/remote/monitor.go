package remote

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/jobtable"
)

// monitor pings the runners of remote jobs, for as long as there are any, and ends as
// lost the jobs of one that stays silent for lost_after. Silence is the only sign of a
// machine that has gone.
type monitor struct {
	tracker *Tracker
	runners map[string]*runnerHealth
}

// runnerHealth is what the monitor knows of one runner.
type runnerHealth struct {
	// instance changes when the runner restarts.
	instance string
	// missed says that the last ping had no answer, although JetStream was in reach.
	missed bool
	// silence adds up only the time between two missed pings, so the owner's own outage
	// or sleep does not count.
	silence time.Duration
}

func (m *monitor) interval() time.Duration {
	return min(m.tracker.cfg.Settings.LostAfter/10, 30*time.Second)
}

func (m *monitor) run() {
	cfg := &m.tracker.cfg
	for {
		select {
		case <-cfg.Tasks.Context().Done():
			return
		case <-m.tracker.Records.added:
		}
		cfg.Busy.Add(+1)
		m.runners = map[string]*runnerHealth{}
		for round := 1; cfg.Tasks.Sleep(m.interval()); round++ {
			select {
			case <-m.tracker.Records.added: // this round covers that job, so it must not prompt another
			default:
			}
			jobs := cfg.Table.RemoteByRunner()
			if len(jobs) == 0 {
				break
			}
			// Twice in each lost_after, every job is refreshed, in case an update was lost.
			elapsed := time.Duration(round) * m.interval()
			m.check(jobs, elapsed%(cfg.Settings.LostAfter/2) < m.interval())
		}
		cfg.Busy.Add(-1)
	}
}

// check makes one round over the runners that have jobs.
func (m *monitor) check(jobs map[string][]string, refreshDue bool) {
	maps.DeleteFunc(m.runners, func(runner string, _ *runnerHealth) bool { return jobs[runner] == nil })
	var group sync.WaitGroup
	for runner, jobIDs := range jobs {
		health := m.runners[runner]
		if health == nil {
			health = &runnerHealth{}
			m.runners[runner] = health
		}
		group.Go(func() {
			if runner == "" {
				m.tracker.requeueMissing(jobIDs)
			}
			restarted := runner != "" && m.ping(runner, health, jobIDs)
			if restarted || (refreshDue && !health.missed) {
				m.tracker.refreshAll(jobIDs)
			}
		})
	}
	group.Wait()
}

// ping probes a runner, and ends its jobs if it has been silent for too long.
func (m *monitor) ping(runner string, health *runnerHealth, jobIDs []string) (restarted bool) {
	cfg := &m.tracker.cfg
	restarted = m.tracker.probe(runner, health, m.interval())
	if health.silence >= cfg.Settings.LostAfter {
		why := fmt.Sprintf("its runner %s was not seen for %s (lost_after); it was not run again", runner, cfg.Settings.LostAfter)
		m.tracker.EndAsLost(cfg.Tasks.Context(), jobIDs, why)
	}
	return restarted
}

// probe updates a runner's health, and reports whether it has restarted since it last
// answered. interval is the pause since the last probe.
func (t *Tracker) probe(runner string, health *runnerHealth, interval time.Duration) (restarted bool) {
	cfg := &t.cfg
	ctx, cancel := context.WithTimeout(cfg.Tasks.Context(), jobtable.ArrivalTimeout)
	defer cancel()
	began := time.Now()
	connection := cfg.Bus.ConnContext()
	answer, err := delivery.PingSession(ctx, cfg.Bus, runner, delivery.Ping{})
	if answer != nil {
		restarted = health.instance != answer.Instance
		*health = runnerHealth{instance: answer.Instance}
		return restarted
	}
	// The sync shows that JetStream is in reach. It also finds a result that the runner
	// published just before it went.
	missed := err == nil && cfg.Sessions.Root().Inbox.Sync(ctx) == nil && connection.Err() == nil
	if missed && health.missed {
		health.silence += interval + time.Since(began)
	}
	health.missed = missed
	return false
}
