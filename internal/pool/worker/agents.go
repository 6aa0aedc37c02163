package worker

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/pool"
	"github.com/jobcar/jobcar/internal/protocol"
)

var errLeftToAnother = errors.New("another runner has its agent, and this one does not")

// agentFinder tells whether a coding agent's job is better left to another runner of its pool.
type agentFinder struct {
	cfg *Config
	// seen has the time at which another runner last said that it has an agent. Without
	// it, each job of a backlog would mean a question to every runner.
	seen sync.Map // by poolAgent
}

type poolAgent struct{ pool, agent string }

// checkFit returns errLeftToAnother if this sidecar lacks a job's agent, and a live runner of
// the pool has it. If none has, the job is taken, so that its owner is told what to install.
func (f *agentFinder) checkFit(ctx context.Context, poolName string, p *protocol.PoolParams) error {
	if p.Agent == "" || slices.Contains(agent.Available(f.cfg.Settings.Agent, os.Getenv("PATH")), p.Agent) {
		return nil
	}
	name := f.cfg.Sessions.Name()
	if !pool.MayEnroll(f.cfg.Bus, poolName, name) { // so it may not ask the others either
		return nil
	}
	key := poolAgent{poolName, p.Agent}
	if at, found := f.seen.Load(key); found && time.Since(at.(time.Time)) < retryDelay {
		return errLeftToAnother
	}
	members, err := pool.Members(ctx, f.cfg.Bus, poolName)
	if slices.ContainsFunc(members, func(m codec.PoolMember) bool { return !m.Draining && slices.Contains(m.Agents, p.Agent) }) {
		f.seen.Store(key, time.Now())
		return errLeftToAnother
	}
	return err
}
