package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fleet"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (a *app) fleetCommand() *cobra.Command {
	return group("fleet", "Set up a NATS server for sessions that do not trust each other",
		command(a, "init", "Write the server's configuration, and the operator's credentials",
			"jobcar fleet init ./fleet && nats-server -c ./fleet/server.conf\njobcar fleet init ./fleet --node nats1 --node nats2 --node nats3", a.initFleet),
		command(a, "creds", "Write credentials that are good for one session",
			"jobcar fleet creds ./fleet hub --submit build\njobcar fleet creds ./fleet build-1 --serve build", a.issueCreds),
		command(a, "revoke", "End a session's credentials, and its connections", "jobcar fleet revoke ./fleet build-1", a.revokeCreds))
}

func (a *app) initFleet(ctx context.Context, layout *fleet.Layout) error {
	made, err := fleet.Init(ctx, *layout)
	if err != nil {
		return err
	}
	return show(a, made, func(m *fleet.Made) string {
		return "start: nats-server -c " + strings.Join(m.Servers, "\nstart: nats-server -c ") + "\nthen:  jobcar fleet creds " + layout.Dir + " SESSION"
	})
}

type member struct {
	Session string `json:"session"`
	URL     string `json:"url"`
	Creds   string `json:"creds,omitempty"`
	Revoked bool   `json:"revoked,omitempty"`
}

func (a *app) issueCreds(ctx context.Context, grant *fleet.Grant) error {
	f, err := fleet.Open(ctx, grant.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	path, err := f.Issue(*grant)
	if err != nil {
		return err
	}
	return show(a, &member{Session: grant.Session, URL: f.URL(), Creds: path}, func(m *member) string {
		return "on its machine: jobcar --session " + m.Session + " --server " + m.URL + " --creds " + m.Creds + " up"
	})
}

func (a *app) revokeCreds(ctx context.Context, m *fleet.Member) error {
	f, err := fleet.Open(ctx, m.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Revoke(m.Session); err != nil {
		return err
	}
	if err := a.pushAccount(ctx, f); err != nil {
		return codec.Unavailable.Errorf("%s is revoked in the fleet's files, but the servers could not be told: %v; repeat this, with --server and --tls_ca as needed", m.Session, err)
	}
	return show(a, &member{Session: m.Session, URL: f.URL(), Revoked: true}, func(m *member) string { return m.Session + " is revoked" })
}

func (a *app) pushAccount(ctx context.Context, f *fleet.Fleet) error {
	s, err := a.target.Given.Resolve()
	if err != nil {
		return err
	}
	s.Creds = ""
	if s.Embedded() {
		s.Server = f.URL()
	}
	system, err := f.SystemUser()
	if err != nil {
		return err
	}
	conn, err := bus.Connect(ctx, a.target.Home, s, a.target.Session, system)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return f.Push(ctx, conn)
}

func (a *app) drain(ctx context.Context, _ *codec.None) error {
	if err := a.checkInSight(a.target.Dir()); err != nil {
		return err
	}
	leaving := processesOf(a.target.Dir())
	if leaving.sidecar.PID == 0 && leaving.keeper.PID == 0 {
		if err := a.checkNotElsewhere(ctx); err != nil {
			return err
		}
		// Its store may have results that were never published, as after an outage.
		if open, err := a.isOpenHere(ctx); err != nil {
			return err
		} else if !open {
			return a.status(ctx, nil)
		}
	}
	// A sidecar that dies meanwhile is started again, and asked again.
	err := a.dial(ctx, false, func(c *client.Client) error {
		leaving = processesOf(a.target.Dir())
		_, err := client.Call(ctx, c, codec.OpDrain, codec.None{})
		if now := processesOf(a.target.Dir()); now.sidecar.PID != 0 {
			leaving = now
		}
		return err
	})
	if err == nil || errors.Is(err, client.ErrDown) {
		err = leaving.awaitGone(ctx)
	}
	if err != nil {
		return err
	}
	return a.status(ctx, nil)
}

// isOpenHere reports whether this home has served the session, and it is not
// closed. A sidecar for a closed one would open its next epoch.
func (a *app) isOpenHere(ctx context.Context) (open bool, err error) {
	if !a.wasServedHere() {
		return false, nil
	}
	err = a.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		card, err := delivery.ReadSessionInfo(ctx, b, a.target.Session)
		open = !card.Closed
		return err
	})
	return open, err
}

// checkNotElsewhere keeps a home with nothing to drain from speaking for another.
func (a *app) checkNotElsewhere(ctx context.Context) error {
	if s, err := a.target.Settings(); err != nil || s.Embedded() {
		return err
	}
	return a.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		live, err := bus.Answers(ctx, b.Conn, subjects.Presence(a.target.Session))
		if live {
			return codec.Unavailable.Errorf("session %s is served from another home; drain it there", a.target.Session)
		}
		return err
	})
}
