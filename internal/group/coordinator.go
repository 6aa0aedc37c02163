package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

// Config describes a Coordinator.
type Config struct {
	Dir      home.Session
	Settings *settings.Settings
	Bus      *bus.Bus
	Sessions *session.Registry
	Manager  *session.Manager
	Table    *jobtable.Table
	Runner   *runner.Runner
	Tracker  *remote.Tracker
	Starter  *control.Starter
	Stopper  *control.Stopper
	Uploads  *control.Uploads
	Tasks    *background.Group
	Busy     *background.Activity
	Log      *slog.Logger
}

// Coordinator sees each group of a sidecar's sessions through, with a goroutine for each that
// is not done. It is safe for concurrent use.
type Coordinator struct {
	cfg   Config
	plans planDir
	// inherited are the plans that the last sidecar left, between Restore and Resume.
	inherited map[string]*members

	mu sync.Mutex // no other lock is taken under it
	// starting has the groups whose jobs are not all started, by id.
	starting map[string]*start
}

var errDropped = codec.NotFound.Errorf("the group is over, and has already made room for another (max_groups)")

// start is the outcome of starting a group.
type start struct {
	done chan struct{}
	err  error // set before done is closed
}

// NewCoordinator returns a Coordinator. Call Restore and then Resume before Start.
func NewCoordinator(cfg Config) *Coordinator {
	return &Coordinator{cfg: cfg, plans: planDir(cfg.Dir.File(home.GroupsDir)), starting: map[string]*start{}}
}

// Start starts a group, and returns when each of its jobs runs or is queued. If the request
// is a repeat, it returns the first one's group.
func (c *Coordinator) Start(ctx context.Context, from session.Requester, source control.Source, req *protocol.GroupStartRequest) (*codec.GroupStartReply, error) {
	inbox := from.Session.Inbox
	g := delivery.Group{ID: ids.RandomToken(), Name: req.Name, Epoch: inbox.Epoch(), Request: req.RequestID, Call: req.Holder, Until: req.Until}
	p := &plan{Version: planVersion, GroupID: g.ID, Owner: from.Owner, Ownerless: from.Ownerless, Epoch: g.Epoch, Source: source}
	m, err := c.read(p, req)
	if err == nil {
		c.findResumed(from.Session, m)
	}
	if _, isRepeat := inbox.RepeatedGroup(g); !isRepeat && err == nil {
		err = c.startNew(ctx, from.Session, g, m)
	}
	if ctx.Err() != nil || errors.Is(err, protocol.ErrNeedsSpawner) { // the client may ask again, with the same uploads
		return nil, cmp.Or(ctx.Err(), err)
	}
	defer func() {
		c.cfg.Uploads.Remove(from.Owner, req.JobsUpload, req.StdinUpload)
		if m != nil && ctx.Err() == nil && c.cfg.Tasks.Context().Err() == nil && inbox.Context().Err() == nil { // else the next sidecar needs them
			c.cfg.Uploads.Remove(from.Owner, m.uploads()...)
		}
	}()
	// This is looked up again, since a copy of the request may have overtaken this one.
	started, found := inbox.RepeatedGroup(g)
	if !found || started.ID == g.ID && err != nil {
		return nil, cmp.Or(err, errDropped)
	}
	if err := c.awaitStart(ctx, started.ID); err != nil {
		return nil, err
	}
	if started.ID != g.ID && m != nil {
		if err := c.sendRest(ctx, from.Session, started, m); err != nil {
			return nil, err
		}
	}
	reply := &codec.GroupStartReply{Group: started.Name}
	if m != nil {
		reply.JobIDs = m.inLineOrder(started)
	}
	if reply.JobIDs == nil {
		reply.JobIDs = started.MemberIDs()
	}
	return reply, nil
}

// read fills in a plan from a request and its uploads, and returns its jobs, or nil.
func (c *Coordinator) read(p *plan, req *protocol.GroupStartRequest) (*members, error) {
	limits := c.cfg.Settings
	p.Jobs = req.Jobs
	p.Defaults = req.StartRequest
	p.Defaults.Group = req.Name
	p.Defaults.RequestID = ""
	p.Defaults.Holder = ""
	p.Defaults.StdinUpload = ""
	if req.JobsUpload != "" {
		text, err := c.cfg.Uploads.ReadJobs(p.Owner, req.JobsUpload)
		if err != nil {
			return nil, err
		}
		p.Jobs = codec.JobLines(text)
	}
	if len(p.Jobs) > int(limits.MaxGroupSize) {
		return nil, control.OverLimit("jobs", len(p.Jobs), limits.MaxGroupSize, "max_group_size")
	}
	if req.StdinUpload != "" {
		stdin, err := c.cfg.Uploads.ReadStdin(p.Owner, req.StdinUpload)
		if err != nil {
			return nil, err
		}
		p.Defaults.StdinFile = stdin
	}
	return parseMembers(p, joblines.Limits{MaxJobs: limits.MaxGroupJobs, MaxDepth: limits.MaxDepth})
}

func (c *Coordinator) startNew(ctx context.Context, s *session.Session, g delivery.Group, m *members) error {
	if err := s.Inbox.CheckGroup(g, c.cfg.Settings.MaxGroups); err != nil {
		return err
	}
	if err := c.check(ctx, s, m); err != nil {
		return err
	}
	g.Members = m.chooseIDs(c.cfg.Sessions)
	m.JobIDs = m.inLineOrder(g)
	if err := c.takeSnapshots(ctx, s, m); err != nil {
		m.releaseSnapshots()
		return err
	}

	// From here on the caller is not needed: if it leaves, the group still starts whole.
	outcome := c.beginStart(g.ID)
	c.cfg.Tasks.Go(func() {
		if err := c.record(s, g, m.plan); err != nil {
			m.releaseSnapshots()
			c.endStart(g.ID, err)
			return
		}
		c.run(s, g, m)
	})
	return outcome.await(ctx)
}

// record makes a group exist.
func (c *Coordinator) record(s *session.Session, g delivery.Group, p *plan) error {
	if err := c.plans.save(p); err != nil {
		return fmt.Errorf("cannot record the group: %w", err)
	}
	fault.At(fault.GroupPlanned)
	ctx := c.cfg.Tasks.Context()
	err := s.Inbox.StartGroup(ctx, g, c.cfg.Settings.MaxGroups)
	if err != nil && ctx.Err() == nil && s.Inbox.Context().Err() == nil { // else the entry may have been stored
		c.removePlan(g.ID)
	}
	fault.At(fault.GroupRecorded)
	return err
}

// run starts those of a group's jobs that have not started, and then watches over it until it
// is done. M is nil if there is no plan.
func (c *Coordinator) run(s *session.Session, g delivery.Group, m *members) {
	ctx, cancel := context.WithCancel(c.cfg.Tasks.Context())
	defer cancel()
	defer context.AfterFunc(s.Inbox.Context(), cancel)()

	if m != nil {
		c.launch(ctx, s, m)
	}
	(&watcher{cfg: &c.cfg, session: s, group: g}).run(ctx)
}

// launch starts a plan's jobs, and has the plan removed as soon as it is no longer needed.
func (c *Coordinator) launch(ctx context.Context, s *session.Session, m *members) {
	l := &launcher{cfg: &c.cfg, session: s, members: m}
	err := l.run(ctx)
	m.releaseSnapshots()
	c.endStart(m.GroupID, err)
	if err != nil && !s.Inbox.Closed() { // the next sidecar goes on from the plan
		return
	}
	c.cfg.Uploads.Remove(m.Owner, m.uploads()...)
	c.cfg.Tasks.Go(func() {
		if l.awaitInputUsed(c.cfg.Tasks.Context()) == nil {
			c.removePlan(m.GroupID)
		}
	})
}

func (c *Coordinator) removePlan(groupID string) {
	if err := c.plans.remove(groupID); err != nil {
		c.cfg.Log.Warn("cannot remove a group's plan", "error", err)
	}
}

func (c *Coordinator) beginStart(groupID string) *start {
	c.cfg.Busy.Add(+1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.starting[groupID] = &start{done: make(chan struct{})}
	return c.starting[groupID]
}

func (c *Coordinator) endStart(groupID string, err error) {
	c.mu.Lock()
	outcome := c.starting[groupID]
	delete(c.starting, groupID)
	c.mu.Unlock()
	if outcome != nil {
		outcome.err = err
		close(outcome.done)
		c.cfg.Busy.Add(-1)
	}
}

// awaitStart returns once all of a group's jobs have been started.
func (c *Coordinator) awaitStart(ctx context.Context, groupID string) error {
	c.mu.Lock()
	outcome := c.starting[groupID]
	c.mu.Unlock()
	if outcome == nil {
		return nil
	}
	return outcome.await(ctx)
}

func (s *start) await(ctx context.Context) error {
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
