package top

import (
	"context"
	"math"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

const fetchTimeout = 30 * time.Second

// call sends a request to a sidecar that is running, anywhere on the bus.
func call[P, R any](ctx context.Context, c *connection, sidecar, caller string, op codec.Op[P, R], params P) (*R, error) {
	remote, err := client.OverNATS(c.nats, sidecar, caller)
	if err != nil {
		return nil, err
	}
	defer remote.Close()
	return client.Call(ctx, remote, op, params)
}

// readPages reads up to maxKept entries of a list, in pages that fit a message.
func readPages(read func(codec.Paging) (codec.Page, error)) (last codec.Page, err error) {
	const maxPage = 512
	p := codec.Paging{Limit: maxPage}
	for p.Offset < maxKept {
		last, err = read(p)
		switch {
		case codec.ResourceExhausted.Is(err) && p.Limit > 1:
			p.Limit /= 2
		case err != nil || !last.HasMore:
			return last, err
		default:
			p.Offset += p.Limit
			p.Limit = min(2*p.Limit, maxPage)
		}
	}
	return last, nil
}

// addAllSessions adds to needs all that there is to fetch.
func (c *connection) addAllSessions(ctx context.Context, needs map[string]need) {
	needs[allSessions] |= needDeadLetters
	if c.streams == nil {
		needs[c.scope] |= needJobs
		return
	}
	limited, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	listed, err := delivery.Sessions(limited, c.streams, codec.Paging{Limit: math.MaxInt})
	c.report(ctx, c.target.Session, err)
	for _, s := range listed.Sessions {
		needs[s.Session] |= needJobs
	}
	c.state.read(func() {
		for name := range c.state.sessions { // one that is no longer listed has changed too
			needs[name] |= needStatus
		}
	})
}

func (c *connection) fetchSession(ctx context.Context, name string, withJobs bool) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	status, pending, err := c.fetchStatus(ctx, name)
	if err != nil {
		return err
	}
	var hasStaleJobs bool
	var sidecar string
	c.state.write(func() {
		s := c.state.session(name)
		withJobs = withJobs || !s.Live // a sidecar that has just arrived has not been asked yet
		s.Session = status
		c.state.setPending(name, pending.Items)
		s.problem = ""
		s.fetches++
		hasStaleJobs = status.Epoch > 1 && c.state.anyJob(func(j *job) bool { return j.owner == name && c.state.isStale(j) })
		sidecar = c.state.sidecarOf(name)
	})
	if !status.Live && withJobs && !ids.IsJob(name) {
		return c.readStoredJobs(ctx, name)
	}
	// If the sidecar is not known yet, setJobs asks again once it is.
	if !status.Live || sidecar == "" || !withJobs && !hasStaleJobs {
		return nil
	}
	remote, err := client.OverNATS(c.nats, sidecar, subjects.Address(name, sidecar))
	if err != nil {
		return err
	}
	defer remote.Close()
	if withJobs {
		return c.fetchAllJobs(ctx, name, remote)
	}
	_, err = c.fetchJobs(ctx, name, remote, string(codec.Running)) // no event tells of an adoption
	return err
}

// fetchStatus asks the session's sidecar, or without one reads the streams.
func (c *connection) fetchStatus(ctx context.Context, name string) (status codec.Session, pending protocol.PendingList, err error) {
	if !ids.IsJob(name) {
		shown, err := call(ctx, c, name, name, codec.OpSessionShow, codec.None{})
		if err == nil {
			return *shown, c.askForPending(ctx, shown), nil
		}
		if !codec.Unavailable.Is(err) {
			return status, pending, err
		}
	}
	if c.streams == nil {
		return codec.Session{Session: name}, pending, nil
	}
	address, err := delivery.Locate(ctx, c.streams, name)
	if err != nil {
		return status, pending, err
	}
	status, err = delivery.Describe(ctx, c.streams, address)
	if err == nil && ids.IsJob(name) {
		status.Live, err = bus.Answers(ctx, c.nats, subjects.Presence(address))
	}
	if err == nil && status.Pending > 0 {
		pending, err = delivery.ReadPendingList(ctx, c.streams, address)
	}
	return status, pending, err
}

func (c *connection) askForPending(ctx context.Context, s *codec.Session) protocol.PendingList {
	if s.Pending == 0 {
		return protocol.PendingList{}
	}
	list, err := call(ctx, c, s.Session, s.Session, protocol.OpPending, codec.None{})
	if err != nil {
		return protocol.PendingList{} // the count is still shown
	}
	return *list
}

// fetchAllJobs lists the jobs and daemons of a session that has a sidecar.
func (c *connection) fetchAllJobs(ctx context.Context, name string, remote *client.Client) error {
	began := time.Now()
	latest, err := c.fetchJobs(ctx, name, remote, "all")
	if err != nil {
		return err
	}
	if latest.HasMore { // an older job may still be at work
		for _, status := range []codec.Status{codec.Queued, codec.Running, codec.Stopping} {
			if _, err := c.fetchJobs(ctx, name, remote, string(status)); err != nil {
				return err
			}
		}
	}
	if err := c.fetchDaemons(ctx, name, remote); err != nil {
		return err
	}
	c.state.write(func() { c.state.removeUnlisted(name, began) })
	return nil
}

func (c *connection) fetchJobs(ctx context.Context, name string, remote *client.Client, status string) (codec.Page, error) {
	return readPages(func(p codec.Paging) (codec.Page, error) {
		asked := time.Now()
		listed, err := remote.List(ctx, codec.ListParams{Status: status, Paging: p})
		if err != nil {
			return codec.Page{}, err
		}
		c.setJobs(name, listed.Jobs, asked)
		return listed.Page, nil
	})
}

func (c *connection) fetchDaemons(ctx context.Context, name string, remote *client.Client) error {
	_, err := readPages(func(p codec.Paging) (codec.Page, error) {
		asked := time.Now()
		listed, err := client.Call(ctx, remote, codec.OpDaemonList, p)
		if err != nil {
			return codec.Page{}, err
		}
		c.setJobs(name, listed.Daemons, asked)
		return listed.Page, nil
	})
	return err
}

func (c *connection) setJobs(owner string, jobs []codec.Job, asOf time.Time) {
	c.state.write(func() {
		for i, j := range jobs {
			if c.state.jobs[j.ID] == nil && c.state.sessions[j.ID] != nil { // a subagent whose session was found first
				c.queue.add(j.ID, needJobs)
			}
			c.state.setJob(owner, &jobs[i], asOf)
		}
	})
}

func (c *connection) fetchDeadLetters(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	var all codec.DeadList
	var err error
	if c.streams != nil {
		all, err = delivery.DeadLetters(ctx, c.streams, subjects.Any, codec.Paging{Limit: maxKept})
	} else {
		all, err = c.askForDeadLetters(ctx)
		if codec.Unavailable.Is(err) {
			return nil // they are fetched when the sidecar arrives
		}
	}
	if err != nil {
		return err
	}
	c.state.write(func() { c.state.setDeadLetters(all.DeadLetters, all.Total) })
	return nil
}

// askForDeadLetters is for credentials that cannot read the streams.
func (c *connection) askForDeadLetters(ctx context.Context) (all codec.DeadList, err error) {
	all.Page, err = readPages(func(p codec.Paging) (codec.Page, error) {
		listed, err := call(ctx, c, c.scope, c.scope, codec.OpDeadList, codec.DeadListParams{Paging: p})
		if err != nil {
			return codec.Page{}, err
		}
		all.DeadLetters = append(all.DeadLetters, listed.DeadLetters...)
		return listed.Page, nil
	})
	return all, err
}
