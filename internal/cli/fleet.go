package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/fleet"
)

// fleetCommands set up a fleet, and manage its credentials.
type fleetCommands struct{ deps }

func (fc fleetCommands) group() *cobra.Command {
	return group("fleet", "Set up a NATS server for sessions that do not trust each other",
		command("init", "Write the server's configuration, and the operator's credentials",
			"jobcar fleet init ./fleet && nats-server -c ./fleet/server.conf\njobcar fleet init ./fleet --node nats1 --node nats2 --node nats3", fc.initFleet),
		command("creds", "Write credentials that are good for one session",
			"jobcar fleet creds ./fleet hub --submit build\njobcar fleet creds ./fleet build-1 --serve build", fc.issueCreds),
		command("secret", "Write a secret from which any number of a pool's runners can start",
			"jobcar fleet secret ./fleet build\nJOBCAR_JOIN=build.secret jobcar serve", fc.issueSecret),
		command("revoke", "End a session's credentials or a runner secret, and stop its queued jobs", "jobcar fleet revoke ./fleet build-1", fc.revokeCreds),
		command("permissions", "Print what a session's user needs, in an account of your own",
			"jobcar fleet permissions hub --submit build >hub.conf\njobcar fleet permissions build-1 --serve build --format nsc", fc.printPermissions),
		command("key", "Write a key that seals env and secret, for a server that is not a fleet's",
			"jobcar fleet key seal.key && jobcar --seal_key seal.key up", fc.makeSealKey))
}

func (fc fleetCommands) initFleet(ctx context.Context, layout *fleet.Layout) error {
	made, err := fleet.Init(ctx, *layout)
	if err != nil {
		return err
	}
	return show(fc.out, made, func(m *fleet.Made) string {
		return "start: nats-server -c " + strings.Join(m.Servers, "\nstart: nats-server -c ") + "\nthen:  jobcar fleet creds " + layout.Dir + " SESSION"
	})
}

type member struct {
	Session string `json:"session"`
	URL     string `json:"url"`
	Creds   string `json:"creds,omitempty"`
	Revoked bool   `json:"revoked,omitempty"`
	// Stopped counts the queued jobs that a revocation has stopped.
	Stopped int `json:"stopped,omitempty"`
}

func (fc fleetCommands) issueCreds(ctx context.Context, grant *fleet.Grant) error {
	f, err := fleet.Open(ctx, grant.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	path, err := f.Issue(*grant)
	if err != nil {
		return err
	}
	return show(fc.out, &member{Session: grant.Session, URL: f.URL(), Creds: path}, func(m *member) string {
		return "on its machine: jobcar --session " + m.Session + " --server " + m.URL + " --creds " + m.Creds + " up"
	})
}

func (fc fleetCommands) revokeCreds(ctx context.Context, m *fleet.Member) error {
	f, err := fleet.Open(ctx, m.Dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.Revoke(m.Session); err != nil {
		return err
	}
	if err := fc.pushAccount(ctx, f); err != nil {
		return codec.Unavailable.Errorf("%s is revoked in the fleet's files, but the servers could not be told: %v; repeat this, with --server and --tls_ca as needed", m.Session, err)
	}
	revoked := &member{Session: m.Session, URL: f.URL(), Revoked: true}
	if !fleet.IsOperator(m.Session) {
		if revoked.Stopped, err = fc.withdrawQueued(ctx, f, m.Session); err != nil {
			return codec.Unavailable.Errorf("%s is revoked, but some of its queued jobs may still run: %v; repeat this", m.Session, err)
		}
	}
	return show(fc.out, revoked, func(m *member) string {
		return fmt.Sprintf("%s is revoked; queued jobs stopped: %d", m.Session, m.Stopped)
	})
}

// connectAs connects to the fleet's servers as the given user.
func (fc fleetCommands) connectAs(ctx context.Context, f *fleet.Fleet, user nats.Option) (*bus.Connection, error) {
	s, err := fc.target.Given.Resolve()
	if err != nil {
		return nil, err
	}
	s.Creds = ""
	if s.Embedded() {
		s.Server = f.URL()
	}
	return bus.Connect(ctx, fc.target.Home, s, fc.target.Session, user)
}

func (fc fleetCommands) pushAccount(ctx context.Context, f *fleet.Fleet) error {
	system, err := f.SystemUser()
	if err != nil {
		return err
	}
	conn, err := fc.connectAs(ctx, f, system)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return f.Push(ctx, conn.Conn)
}
