//go:build slow || tools

package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// site is the machine of somebody who runs NATS servers with a configuration of their own.
type site struct {
	*world
	serverProgram string
}

func newSite(t *testing.T) *site {
	t.Helper()
	return &site{world: newWorld(t), serverProgram: natsServer(t)}
}

func (s *site) address() string { return fmt.Sprint("127.0.0.1:", freePorts(s.t, 1)[0]) }

// launch starts a server, and returns its address. In conf, STORE stands for a directory of its own.
func (s *site) launch(conf string) (string, *process) {
	s.t.Helper()
	address := s.address()
	name := "n" + strings.TrimPrefix(address, "127.0.0.1:")
	conf = fmt.Sprintf("listen: %q\nserver_name: %s\n%s\n", address, name, strings.ReplaceAll(conf, "STORE", fmt.Sprintf("%q", s.path(name))))
	p := s.spawnProgram("/bin/sh", "-c", `exec "$@" 2>&1`, "sh", s.serverProgram, "-c", s.write(name+".conf", []byte(conf)))
	p.until("Server is ready")
	return address, p
}

const withJetStream = "jetstream { store_dir: STORE }\n"

func (s *site) server(conf string) string {
	s.t.Helper()
	address, _ := s.launch(conf)
	return address
}

// cluster starts three servers with JetStream. Extra gives more configuration for each.
func (s *site) cluster(name string, extra func(i int) string) (addresses []string, processes []*process) {
	s.t.Helper()
	routes := []string{s.address(), s.address(), s.address()}
	for i, route := range routes {
		address, p := s.launch(fmt.Sprintf("%scluster { name: %s, listen: %q, routes: [\"nats://%s\"] }\n%s",
			withJetStream, name, route, strings.Join(routes, `", "nats://`), extra(i)))
		addresses = append(addresses, address)
		processes = append(processes, p)
	}
	return addresses, processes
}

// leafOf starts a hub in domain "hub" and a leaf node, and returns once they are linked.
func (s *site) leafOf(leafConf string) (hub, leaf string) {
	s.t.Helper()
	link := s.address()
	hub = s.server(fmt.Sprintf("jetstream { store_dir: STORE, domain: hub }\nleafnodes { listen: %q }", link))
	leaf = s.server(fmt.Sprintf("%s\nleafnodes { remotes: [{ url: \"nats://%s\" }] }", leafConf, link))
	s.awaitJetStream(leaf, "$JS.hub.API")
	return hub, leaf
}

func (s *site) connect(url string, options ...nats.Option) *nats.Conn {
	s.t.Helper()
	conn, err := nats.Connect(url, options...)
	check(s.t, err)
	s.t.Cleanup(conn.Close)
	return conn
}

// awaitJetStream returns once a JetStream answers at url.
func (s *site) awaitJetStream(url, prefix string) jetstream.JetStream {
	s.t.Helper()
	js, err := jetstream.NewWithAPIPrefix(s.connect(url), prefix)
	check(s.t, err)
	eventually(s.t, "JetStream answers on "+prefix, func() bool {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		defer cancel()
		_, err := js.AccountInfo(ctx)
		return err == nil
	})
	return js
}

// account returns the configuration of an account with the given JetStream limits. It has
// the user admin, and hub and runner with what `fleet permissions` prints.
func (s *site) account(limits string) string {
	s.t.Helper()
	return fmt.Sprintf("accounts { WORK { jetstream { %s }\nusers: [{ user: admin, password: x }\n%s] } }\n", limits, s.users())
}

func (s *site) users(flags ...string) string {
	s.t.Helper()
	return fmt.Sprintf("{ user: hub, password: x\n%s}\n{ user: runner, password: x\n%s}\n",
		s.ok(append(flags, "fleet", "permissions", "hub", "--submit", "build", "--format", "conf")...),
		s.ok(append(flags, "fleet", "permissions", "runner", "--serve", "build")...))
}

// trusting returns a machine whose session trusts everyone on the server.
func (s *site) trusting(session, url string, env ...string) *world {
	s.t.Helper()
	return anotherWorld(s.t, append(env, "JOBCAR_SERVER="+url, "JOBCAR_TRUSTED_BUS=true")...).as(session)
}

// user returns a machine that connects as the user with its session's name.
func (s *site) user(session, address string, env ...string) *world {
	s.t.Helper()
	return anotherWorld(s.t, append(env, "JOBCAR_SERVER=nats://"+session+":x@"+address)...).as(session)
}

// exercise runs the main job, a pool job, and a transfer of files in each direction.
func exercise(hub, runner *world) {
	t := hub.t
	t.Helper()
	runner.ok("up", "--pool", "build")
	equal(t, hub.receives(hub.start("echo local")).Results[0].Result, "local\n")
	pooled := hub.receives(hub.start("echo pooled", "--pool", "build")).Results[0]
	equal(t, []string{pooled.Result, pooled.Runner}, []string{"pooled\n", "runner"})

	const size = 200_000
	id := hub.start(copyInputs, append(hub.writeInputs(size), "--pool", "build")...)
	hub.awaitEnd(id)
	// With the runner gone and a new sidecar, all of it must be read from the streams.
	runner.ok("drain")
	hub.ok("down")
	result := hub.receives(id).Results[0]
	equal(t, result.Omitted, "")
	hub.wantCopiedInputs(result, size)
	hub.inboxIsEmpty()
}
