package remote

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
)

const (
	// leaseInterval is the time between two of the leaseMonitor's rounds.
	leaseInterval = time.Second
	// startTimeout is how long the sidecar of a worker may take from its claim on a task to
	// its record of it. After a crash in between, the queue must hand the task to it again.
	startTimeout = 30 * time.Second
)

// leaseMonitor ends as lost the tasks of a worker whose sidecar has been silent for their
// lease. While that sidecar is there, it ends them itself.
//
// No beat can have been accepted since the silence began, and the sidecar stores each
// deadline. So if it comes back after this verdict, it finds the lease over too.
type leaseMonitor struct {
	tracker *Tracker
	runners map[string]*runnerHealth
}

func (m *leaseMonitor) run() {
	cfg := &m.tracker.cfg
	for {
		select {
		case <-cfg.Tasks.Context().Done():
			return
		case <-m.tracker.Records.addedTask:
		}
		m.runners = map[string]*runnerHealth{}
		for round := 1; cfg.Tasks.Sleep(leaseInterval); round++ {
			tasks := cfg.Table.RemoteTasksByRunner()
			if len(tasks) == 0 {
				break
			}
			m.check(tasks, round)
		}
	}
}

func (m *leaseMonitor) check(tasks map[string][]string, round int) {
	const claimsEvery, refreshEvery = 2, 15 // rounds
	maps.DeleteFunc(m.runners, func(runner string, _ *runnerHealth) bool { return tasks[runner] == nil })
	var group sync.WaitGroup
	for runner, jobIDs := range tasks {
		if runner == "" {
			if round%claimsEvery == 0 {
				group.Go(func() { m.findClaims(jobIDs) })
			}
			continue
		}
		health := m.runners[runner]
		if health == nil {
			health = &runnerHealth{}
			m.runners[runner] = health
		}
		group.Go(func() {
			known := health.instance != ""
			restarted := m.tracker.probe(runner, health, leaseInterval) && known
			if health.missed {
				m.endOverdue(runner, jobIDs, health.silence)
			} else if restarted || round%refreshEvery == 0 { // it may be in a new home, or have crashed after a claim
				m.tracker.refreshAll(jobIDs)
			}
		})
	}
	group.Wait()
}

// endOverdue ends the tasks of a silent runner whose leases are no longer than its silence.
func (m *leaseMonitor) endOverdue(runner string, jobIDs []string, silence time.Duration) {
	cfg := &m.tracker.cfg
	overdue := map[time.Duration][]string{}
	for _, id := range jobIDs {
		rec, _ := cfg.Table.Get(id)
		lease := protocol.Millis(rec.LeaseMS)
		// The runner may have been back between two pings, and taken this one then.
		if lease > 0 && min(silence, protocol.Millis(job.Now()-rec.ClaimedAt)) >= lease {
			overdue[lease] = append(overdue[lease], id)
		}
	}
	for lease, jobIDs := range overdue {
		why := fmt.Sprintf("its lease of %s ran out, with no sign of its worker's sidecar %s", lease, runner)
		m.tracker.EndAsLost(cfg.Tasks.Context(), jobIDs, why)
	}
}

// findClaims looks for tasks that were taken without their owner hearing of it, as when
// the taker died at once. A queue is taken roughly in order, so it reads the claims of the
// oldest for as long as it finds some, and then those of a few others.
func (m *leaseMonitor) findClaims(oldestFirst []string) {
	const maxMisses, maxReads, samples = 4, 256, 4
	claimed := func(id string) bool {
		rec, _ := m.tracker.table.Get(id)
		return m.tracker.FindRunner(m.tracker.cfg.Tasks.Context(), rec).Runner != ""
	}
	read := 0
	for misses := 0; misses < maxMisses && read < min(maxReads, len(oldestFirst)); read++ {
		if !claimed(oldestFirst[read]) {
			misses++
		}
	}
	rest := oldestFirst[read:]
	for range min(samples, len(rest)) {
		claimed(rest[rand.IntN(len(rest))])
	}
}
