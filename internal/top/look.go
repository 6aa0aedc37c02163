package top

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// ask calls a sidecar that is running, anywhere on the bus.
func ask[P, R any](ctx context.Context, l *link, runner, caller string, op codec.Op[P, R], params P) (*R, error) {
	c, err := client.OverNATS(l.conn, runner, caller)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return client.Call(ctx, c, op, params)
}

// pages reads up to mostKept entries of a list, in pages that fit a message.
func pages(read func(codec.Paging) (codec.Page, error)) (last codec.Page, err error) {
	for p := (codec.Paging{Limit: 512}); p.Offset < mostKept; {
		switch last, err = read(p); {
		case codec.ResourceExhausted.Is(err) && p.Limit > 1:
			p.Limit /= 2
		case err != nil || !last.HasMore:
			return last, err
		default:
			p.Offset, p.Limit = p.Offset+p.Limit, min(2*p.Limit, 512)
		}
	}
	return last, nil
}

// report shows why a look at a session failed, unless the link has.
func (l *link) report(ctx context.Context, name string, err error) {
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		l.board.write(func() { l.board.session(name).problem = err.Error() })
	}
}

// findSessions adds to needs all that there is to read.
func (l *link) findSessions(ctx context.Context, needs map[string]need) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	needs[everyone] |= needLetters
	if l.streams == nil {
		needs[l.scope] |= needJobs
		return
	}
	list, err := delivery.Sessions(ctx, l.streams, codec.Paging{Limit: math.MaxInt})
	l.report(ctx, l.target.Session, err)
	for _, card := range list.Sessions {
		needs[card.Session] |= needJobs
	}
	l.board.read(func() {
		for name := range l.board.sessions { // one that is no longer listed has changed too
			needs[name] |= needState
		}
	})
}

func (l *link) readSession(ctx context.Context, name string, withJobs bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	state, waiting, err := l.readState(ctx, name)
	if err != nil {
		l.report(ctx, name, err)
		return
	}
	var stale bool
	l.board.write(func() {
		s := l.board.session(name)
		withJobs = withJobs || !s.Live
		s.Session, s.waiting, s.seen, s.problem, s.looks = state, waiting, true, "", s.looks+1
		stale = !withJobs && state.Epoch > 1 && l.board.anyJob(func(j *job) bool { return j.owner == name && l.board.stale(j) })
	})
	if !state.Live || !withJobs && !stale {
		return
	}
	c, err := l.clientOf(name)
	if c != nil {
		defer c.Close()
		if withJobs {
			err = l.readJobs(ctx, name, c)
		} else { // no event tells of an adoption
			_, err = l.list(ctx, name, c, string(codec.Running))
		}
	}
	l.report(ctx, name, err)
}

func (l *link) readState(ctx context.Context, name string) (state codec.Session, waiting map[string]bool, err error) {
	if !codec.IsJobID(name) {
		shown, err := ask(ctx, l, name, name, codec.OpSessionShow, codec.None{})
		if err == nil {
			return *shown, l.peek(ctx, shown), nil
		} else if !codec.Unavailable.Is(err) {
			return state, nil, err
		}
	}
	if l.streams == nil {
		return codec.Session{Session: name}, nil, nil
	}
	address, err := delivery.Locate(ctx, l.streams, name)
	if err == nil {
		state, err = delivery.Describe(ctx, l.streams, address)
	}
	if err == nil && codec.IsJobID(name) {
		state.Live, err = bus.Answers(ctx, l.conn, subjects.Presence(address))
	}
	return state, nil, err
}

// peek returns the ids in a session's next batch. It goes round the client, which
// would also fetch their images and data.
func (l *link) peek(ctx context.Context, s *codec.Session) map[string]bool {
	if s.Pending == 0 {
		return nil
	}
	var batch codec.Batch
	reply, err := l.conn.RequestWithContext(ctx, subjects.Request(s.Session, s.Session, codec.OpInbox.Name), codec.Pack(codec.InboxParams{Peek: true}))
	if err != nil || codec.Unpack(reply.Data, &batch) != nil {
		return nil // the count is still shown
	}
	ids := map[string]bool{}
	for _, r := range batch.Results {
		ids[r.JobID] = true
	}
	return ids
}

// readJobs lists the jobs and daemons of a session that has a sidecar.
func (l *link) readJobs(ctx context.Context, name string, c *client.Client) error {
	began := time.Now()
	all, err := l.list(ctx, name, c, "all")
	for _, status := range []codec.Status{codec.Queued, codec.Running, codec.Stopping} {
		if err == nil && all.HasMore { // an old job may still be at work
			_, err = l.list(ctx, name, c, string(status))
		}
	}
	if err == nil {
		_, err = pages(func(p codec.Paging) (codec.Page, error) {
			asked := time.Now()
			list, err := client.Call(ctx, c, codec.OpDaemonList, p)
			l.noteAll(name, codec.OrZero(list).Daemons, asked)
			return codec.OrZero(list).Page, err
		})
	}
	if err == nil {
		l.board.write(func() { l.board.dropUnheard(name, began) })
	}
	return err
}

// clientOf returns a client that can list a session's jobs, or nil if there is no way yet.
func (l *link) clientOf(name string) (*client.Client, error) {
	var runner string
	if l.board.read(func() { runner = l.board.sidecarOf(name) }); runner == "" {
		return nil, nil // noteAll asks again when it meets the job
	}
	return client.OverNATS(l.conn, runner, subjects.Address(name, runner))
}

func (l *link) list(ctx context.Context, name string, c *client.Client, status string) (codec.Page, error) {
	return pages(func(p codec.Paging) (codec.Page, error) {
		asked := time.Now()
		list, err := c.List(ctx, codec.ListParams{Status: status, Paging: p})
		l.noteAll(name, codec.OrZero(list).Jobs, asked)
		return codec.OrZero(list).Page, err
	})
}

func (l *link) noteAll(owner string, jobs []codec.Job, asOf time.Time) {
	l.board.write(func() {
		for i, j := range jobs {
			if l.board.jobs[j.ID] == nil && l.board.sessions[j.ID] != nil { // a subagent whose session was found first
				l.chores.add(j.ID, needJobs)
			}
			l.board.note(owner, &jobs[i], asOf)
		}
	})
}

func (l *link) readLetters(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var all codec.DeadList
	var err error
	if l.streams != nil {
		all, err = delivery.DeadLetters(ctx, l.streams, subjects.Any, codec.Paging{Limit: mostKept})
	} else if all.Page, err = pages(func(p codec.Paging) (codec.Page, error) {
		list, err := ask(ctx, l, l.scope, l.scope, codec.OpDeadList, codec.DeadListParams{Paging: p})
		all.DeadLetters = append(all.DeadLetters, codec.OrZero(list).DeadLetters...)
		return codec.OrZero(list).Page, err
	}); codec.Unavailable.Is(err) {
		return // they are read when its sidecar arrives
	}
	if l.report(ctx, l.target.Session, err); err == nil {
		l.board.write(func() { l.board.setLetters(all.DeadLetters, all.Total) })
	}
}
