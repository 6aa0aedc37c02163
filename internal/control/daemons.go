package control

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

// DaemonStarts starts daemons, and keeps a session from running the same one twice.
// Its zero value is ready for use.
type DaemonStarts struct {
	// inProgress has a channel for each start, by what it starts, that is closed at its end.
	inProgress sync.Map
}

// Start is Starter.Start for a daemon. If the owner already runs one here with the same
// command, args, env and directory, it returns that one.
func (d *DaemonStarts) Start(ctx context.Context, s *Starter, req Request) (rec job.Record, same codec.Duplicates, err error) {
	isLocal := req.From.Session != nil && s.runnerOf(&req) == s.name && (req.Caller == nil || req.Source == FromSocket)
	if !isLocal {
		rec, err = s.Start(ctx, req)
		return rec, same, err
	}
	dir, err := s.cfg.Environment.workingDir(req.WorkingDir, req.Caller)
	if err != nil { // Start reports it, unless this is a repeat
		rec, err = s.Start(ctx, req)
		return rec, same, err
	}
	dir = overview.RealPath(dir)

	// Without this, two starts at once would both find no daemon.
	release, err := d.takeTurn(ctx, fmt.Sprintf("%q %q %q %q %s", req.From.Owner, dir, req.Command, req.Args, job.DigestEnv("", req.Variables())))
	if err != nil {
		return rec, same, err
	}
	defer release()
	if rec, same.Reused, err = s.reuseDaemon(ctx, &req, dir); err == nil && !same.Reused {
		rec, err = s.Start(ctx, req)
	}
	if err == nil {
		same.AlsoRunning = s.daemonsOfOthers(ctx, &req, dir)
	}
	return rec, same, err
}

func (d *DaemonStarts) takeTurn(ctx context.Context, key string) (release func(), err error) {
	done := make(chan struct{})
	for {
		earlier, busy := d.inProgress.LoadOrStore(key, done)
		if !busy {
			return func() {
				d.inProgress.Delete(key)
				close(done)
			}, nil
		}
		finished, _ := earlier.(chan struct{})
		select {
		case <-finished:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reuseDaemon returns the owner's running daemon that a start would duplicate. A
// sandboxed start matches only a sandboxed daemon, and the other way round.
func (s *Starter) reuseDaemon(ctx context.Context, req *Request, dir string) (rec job.Record, found bool, err error) {
	// A repeated request gets the first one's daemon, whatever else runs.
	if _, repeat, err := s.cfg.Table.ByKey(job.RequestKeys(req.From.Owner, req.Epoch, req.RequestID, req.Holder)); repeat || err != nil {
		return rec, false, err
	}
	unsettled, err := s.cfg.Table.Collect(store.Unsettled, nil)
	confined := len(req.Caller.Confinement()) > 0
	i := slices.IndexFunc(unsettled, func(r job.Record) bool {
		return r.Owner == req.From.Owner && r.Confined() == confined && r.RunsAs(&req.StartParams) && overview.RealPath(r.Dir) == dir
	})
	if err != nil || i < 0 {
		return rec, false, err
	}
	id := unsettled[i].ID
	if req.RequestID != "" { // from now on it names this daemon
		_, err = s.cfg.Table.Update(id, func(r *job.Record) bool {
			r.Keys = slices.Concat(r.Keys, job.RequestKeys(req.From.Owner, req.Epoch, req.RequestID, ""))
			return true
		})
		if err == nil {
			err = s.cfg.Table.Sync()
		}
		if err != nil {
			return rec, false, err
		}
	}
	asksForWatch := req.NotifyOn != "" || req.NotifyQuietMS != 0
	if asksForWatch && (req.NotifyOn != unsettled[i].NotifyOn || req.NotifyQuietMS != unsettled[i].NotifyQuietMS) {
		if err := s.cfg.Runner.Watch(ctx, id, req.NotifyOn, req.NotifyQuietMS); err != nil {
			return rec, false, err
		}
	}
	rec, err = s.cfg.Runner.AwaitDaemon(ctx, id)
	return rec, true, err
}

// daemonsOfOthers returns the daemons of the home's other sessions that equal a start.
func (s *Starter) daemonsOfOthers(ctx context.Context, req *Request, dir string) (others []codec.OtherDaemon) {
	const maxOthers = 10
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a slower sidecar is left out
	defer cancel()
	for _, e := range overview.Daemons(ctx, s.cfg.Environment.home, dir) {
		if len(others) < maxOthers && e.Owner != req.From.Owner && e.RunsAs(&req.StartParams) && overview.RealPath(e.Dir) == dir {
			others = append(others, codec.OtherDaemon{ID: e.ID, SessionID: subjects.Name(e.Owner), DaemonURL: e.Daemon.URL})
		}
	}
	return others
}
