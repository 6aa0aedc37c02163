package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// lookingCommands change nothing, so they must not take a session from another home.
var lookingCommands = []string{"list", "get", "output", "logs", "result", "read", "daemon list", "daemon status", "daemon wait", "hub peers", "env"}

// errNeverServed is what looking finds of a session that no home has opened.
var errNeverServed = codec.NotFound.Errorf("this session has never been served, so it has no jobs; `jobcar session list` shows those that have")

// errUnserved is in the error for a session whose own home runs no sidecar now.
var errUnserved = codec.Unavailable.Errorf("no sidecar serves this session, and its jobs are known to another home; " +
	"run `jobcar up` there, or here to move the session")

func (a *app) onlyLooks() bool {
	if inbox, ok := a.params.(*inboxFlags); ok {
		return inbox.Peek
	}
	return slices.Contains(lookingCommands, a.command)
}

// withClient runs use with a client, starting the sidecar if need be.
func (a *app) withClient(ctx context.Context, use func(*client.Client) error) error {
	if a.onlyLooks() && !a.target.Hosted() && !a.target.Dir().Sidecar().Locked() {
		if s, err := a.target.Settings(); err == nil && !s.Embedded() {
			return a.lookOnServer(ctx, s.Bus, use)
		}
	}
	return a.dial(ctx, false, use)
}

// dial runs use with a client of this home's sidecar.
func (a *app) dial(ctx context.Context, noStart bool, use func(*client.Client) error) error {
	connecting, cancel := a.withinTimeout(ctx)
	defer cancel()
	c, err := client.Connect(connecting, client.Options{
		Session: a.target.Session, Home: string(a.target.Home), Settings: a.target.Given, NoStart: noStart,
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if !noStart && !a.onlyLooks() {
		if err := a.enterConversation(connecting, c); err != nil {
			return err
		}
	}
	cancel()
	return use(c)
}

// withinTimeout bounds a step of a command that has a timeout.
func (a *app) withinTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	milliseconds := protocol.TimeoutOf(a.params)
	if inbox, ok := a.params.(*inboxFlags); milliseconds == nil || ok && inbox.Follow {
		return ctx, func() {}
	}
	return a.target.Bound(ctx, protocol.Millis(*milliseconds))
}

// lookOnServer asks whichever sidecar serves the session. If none does, it starts
// one only in a home that has served the session before.
func (a *app) lookOnServer(ctx context.Context, server settings.Bus, use func(*client.Client) error) error {
	name := a.target.Session
	asked := false
	err := a.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		card, err := delivery.ReadSessionInfo(ctx, b, name)
		if err != nil {
			return err
		} else if card.Epoch == 0 {
			return cmp.Or(b.Permissions.CheckServing(name, server), errNeverServed)
		}
		live, err := bus.Answers(ctx, b.Conn, subjects.Presence(name))
		if err != nil {
			return codec.Unavailable.Errorf("cannot tell who serves %s: %v", name, err)
		} else if !live {
			return errUnserved
		}
		c, err := client.OverNATS(b.Conn, name, name)
		if err != nil {
			return err
		}
		defer c.Close()
		asked = true
		return use(c)
	})
	switch {
	case asked:
		return err
	case a.wasServedHere() && (errors.Is(err, errUnserved) || errors.Is(err, errNeverServed)):
		return a.dial(ctx, false, use)
	case errors.Is(err, errNeverServed):
		return a.showNothing()
	}
	return err
}

// wasServedHere reports whether this home has ever served the session. A sidecar
// that is refused the session leaves files too, but starts no keeper.
func (a *app) wasServedHere() bool {
	_, err := os.Stat(a.target.Dir().Keeper().Path("lock"))
	return err == nil
}

// showNothing answers a looking command about a session that has never been served.
func (a *app) showNothing() error {
	switch p := a.params.(type) {
	case *codec.ListParams:
		return show(a, &codec.JobList{Jobs: []codec.Job{}, Page: p.Page(0, 0)}, jobTable)
	case *inboxFlags:
		return a.printBatch(p, nil, &codec.Batch{Results: []codec.Result{}})
	case *codec.Paging:
		if a.command == "daemon list" {
			return show(a, &codec.DaemonList{Daemons: []codec.Job{}, Page: p.Page(0, 0)}, daemonTable)
		}
	}
	return errNeverServed
}
