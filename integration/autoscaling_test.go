package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fleet"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/subjects"
)

// runnerSecret makes a secret, and returns its path.
func (f *testFleet) runnerSecret(name string, grants ...string) string {
	f.t.Helper()
	made := reply[struct{ Secret, Untold string }](f.world, append([]string{"fleet", "secret", "fleet", name}, grants...)...)
	equal(f.t, made.Untold, "")
	return made.Secret
}

// joining returns a machine that has a runner secret, and names no session.
func (f *testFleet) joining(secret string, env ...string) *world {
	return anotherWorld(f.t).as("").with(append(env, "JOBCAR_JOIN="+secret)...)
}

// tracesOfRunners returns the subjects on which the servers keep the state of ephemeral sessions.
func tracesOfRunners(t *testing.T, operator *nats.Conn) (traces []string) {
	t.Helper()
	for _, stream := range []subjects.Stream{subjects.SessionStream, subjects.LedgerStream, subjects.CheckpointStream} {
		for subject := range streamInfo(t, operator, stream, jetstream.WithSubjectFilter(">")).State.Subjects {
			if subjects.IsEphemeral(subjects.SessionOf(subject)) {
				traces = append(traces, subject)
			}
		}
	}
	return traces
}

func TestAutoscalingPage(t *testing.T) {
	f := newFleet(t)
	operator := f.dial("operator")
	var blocks []string
	for _, block := range shellBlocks(t, "autoscaling.md") {
		blocks = append(blocks, "set -e; cd '"+f.dir+"'\n"+block)
	}
	equal(t, len(blocks), 6)
	setUp, readBacklog, serveMetrics, startRunner, renewSecret, showRunners := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4], blocks[5]
	metrics := fmt.Sprint("127.0.0.1:", freePorts(t, 1)[0])
	scaler := anotherWorld(t, "SERVER="+f.URL, "METRICS="+metrics).as("")
	run := func(block string) string {
		out, err := scaler.command(t.Context(), "/bin/sh", "-c", block).Output()
		check(t, err)
		return string(out)
	}
	backlog := func() codec.Pool { return decode[codec.PoolList](t, run(readBacklog)).Pools[0] }
	await := func(figures string) {
		t.Helper()
		eventually(t, figures, func() bool { return poolFigures(backlog()) == figures })
	}
	newRunner := func() *process {
		p := anotherWorld(t).as("").spawnProgram("/bin/sh", "-c", startRunner)
		st := decode[map[string]*struct{ Version string }](t, p.line())
		equal(t, st["sidecar"].Version, version.Release)
		return p
	}
	terminate := func(p *process) { check(t, p.cmd.Process.Signal(syscall.SIGTERM)) }

	run(setUp)
	equal(t, poolFigures(backlog()), "0 queued, 0 running, 0 runners")
	hub := f.machine("hub", f.path("fleet/hub.creds"))
	var gates []gate
	for range 4 {
		gates = append(gates, hub.gate())
		hub.start(gates[len(gates)-1].wait()+`; test "$TOKEN$JOBCAR_JOIN" = hunter2`, "--pool", "build", "--secret", "TOKEN=hunter2")
	}
	scaler.spawnProgram("/bin/sh", "-c", serveMetrics).line()
	contains(t, scrape(t, "http://"+metrics+"/metrics"), "\njobcar_pool_queued{pool=\"build\"} 4\n")

	var old []*process
	for p := backlog(); len(old) < (p.Queued+p.Running+1)/2; {
		old = append(old, newRunner())
	}
	await("0 queued, 4 running, 2 runners")
	consumers := streamInfo(t, operator, subjects.QueuedStream).State.Consumers

	secret := readFile(t, f.path("fleet/build.secret"))
	run(renewSecret)
	equal(t, readFile(t, f.path("fleet/build.secret")), secret)
	var renewed []*process
	for _, p := range old {
		renewed = append(renewed, newRunner())
		await("0 queued, 4 running, 3 runners")
		terminate(p)
		await("0 queued, 4 running, 2 runners")
	}
	members := decode[codec.PoolList](t, run(showRunners)).Pools[0].Members
	equal(t, len(members), 4)
	for _, m := range members {
		equal(t, []any{m.Version, m.Draining}, []any{version.Release, m.Running == 2})
	}
	hub.start("true", "--pool", "build")
	hub.collect(1)
	for _, g := range gates {
		g.open()
	}
	for _, result := range hub.collect(4) {
		equal(t, result.Status, codec.Completed)
	}

	await("0 queued, 0 running, 2 runners")
	equal(t, len(tracesOfRunners(t, operator)) > 0, true)
	for _, p := range renewed {
		terminate(p)
	}
	for _, p := range slices.Concat(old, renewed) {
		equal(t, p.exitStatus(), 0)
	}
	await("0 queued, 0 running, 0 runners")
	eventually(t, "nothing is left", func() bool {
		return len(tracesOfRunners(t, operator)) == 0 && streamInfo(t, operator, subjects.QueuedStream).State.Consumers <= consumers
	})
	hub.inboxIsEmpty()
}

func TestJoinedRunnerSurvivesKillsAndThenExpires(t *testing.T) {
	f := newFleet(t)
	operator := f.dial("operator")
	hub := f.member("hub", "--submit", "build")
	runner := f.joining(f.runnerSecret("build"), "JOBCAR_LOST_AFTER=3s")
	runner.ok("up")
	name := hub.poolNamed("build", "--detail").Members[0].Session
	g := hub.gate()
	id := hub.start(g.wait(), "--pool", "build")
	finish := g.reached()
	runner.kill("sidecar")
	hub.awaitBuildPool("0 queued, 1 running, 1 runners")

	// Its state is stored again after it has gone, as it does in a long outage.
	js, err := jetstream.New(operator)
	check(t, err)
	served := subjects.Address(subjects.Any, name)
	for name, filter := range map[subjects.Stream]string{
		subjects.CheckpointStream: subjects.Checkpoint(served, subjects.Any), subjects.SessionStream: subjects.SessionInfo(served),
	} {
		stream, err := js.Stream(t.Context(), string(name))
		check(t, err)
		check(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject(filter)))
	}
	eventually(t, "it renews its state", func() bool { return len(tracesOfRunners(t, operator)) == 3 })
	// A change of the secret's grant drops its runners' connections.
	f.runnerSecret("build", "--submit", "other")
	finish()
	equal(t, hub.receives(id).Results[0].Status, codec.Completed)
	equal(t, hub.poolNamed("build", "--detail").Members[0].Session, name)

	runner.kill("keeper", "sidecar")
	eventually(t, "its state expires", func() bool { return len(tracesOfRunners(t, operator)) == 0 })
	runner.ok("up")
	hub.receives(hub.start("true", "--pool", "build"))
	equal(t, hub.dead(), map[string]codec.Reason{})
}

func TestJoinedRunnerDeliversOnceAndKeepsWhatIsUnconsumed(t *testing.T) {
	f := newCluster(t)
	operator := f.dial("operator")
	hub := f.member("hub", "--submit", "build")
	runner := f.joining(f.runnerSecret("build"))
	runner.ok("up")
	nested := hub.start("jobcar run 'echo inner'", "--pool", "build")
	equal(t, hub.receives(nested).Results[0].Status, codec.Completed)

	runner.receives(runner.start("true"))
	unconsumed := runner.finished("true")
	runner.kill("keeper", "sidecar")
	runner.ok("drain")
	eventually(t, "only the session with a result is left", func() bool { return len(tracesOfRunners(t, operator)) == 2 })
	runner.receives(unconsumed)
	runner.ok("drain")
	eventually(t, "nothing is left", func() bool { return len(tracesOfRunners(t, operator)) == 0 })
	runner.inboxIsEmpty()
}

func TestRunnerSecretIsGoodForItsPoolOnly(t *testing.T) {
	f := newFleet(t)
	f.creds("hub", "--submit", "build")
	path := f.runnerSecret("build")
	runner := f.joining(path)
	runner.ok("up")
	other := f.machine("operator", f.Operator).poolNamed("build", "--detail").Members[0].Session
	secret, err := fleet.ReadSecret(path)
	check(t, err)

	connect := func(edit func(*jwt.UserClaims)) (*nats.Conn, string, error) {
		user, err := nkeys.CreateUser()
		check(t, err)
		public, _ := user.PublicKey()
		claims := jwt.NewUserClaims(public)
		claims.IssuerAccount = secret.Account
		claims.SetScoped(true)
		edit(claims)
		token, err := claims.Encode(secret.Key)
		check(t, err)
		conn, err := nats.Connect(f.URL, nats.UserJWT(func() (string, error) { return token, nil }, user.Sign),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		return conn, subjects.EphemeralName("build", public), err
	}
	_, _, err = connect(func(c *jwt.UserClaims) { c.Pub.Allow.Add(">") })
	contains(t, fmt.Sprint(err), "Authorization Violation")
	for _, name := range []string{"hub", "*", other} {
		conn, own, err := connect(func(c *jwt.UserClaims) { c.Name = name })
		check(t, err)
		t.Cleanup(conn.Close)
		refuses := func(subject string) bool {
			check(t, conn.Publish(subject, nil))
			check(t, conn.Flush())
			return strings.Contains(fmt.Sprint(conn.LastError()), `"`+subject+`"`)
		}
		equal(t, refuses(subjects.Request("nobody", own, "list")), false)
		for _, subject := range []string{
			subjects.Request("nobody", "hub", "list"), subjects.Request("nobody", subjects.Operator, "list"), subjects.Request("nobody", other, "list"),
			subjects.Result("hub", 1, other, "key"), subjects.Pool("build", own), subjects.Claim("gpu", "hub", "job", own), subjects.RunnerStatus("gpu", own),
		} {
			if !refuses(subject) {
				t.Errorf("a runner that calls itself %s may publish on %s", name, subject)
			}
		}
	}
	runner.fails(codec.PermissionDenied, "gpu", "up", "--pool", "gpu")
	for _, name := range []string{"build", other} {
		f.fails(codec.InvalidArgument, "runner secret", "fleet", "creds", "fleet", name)
	}
	f.fails(codec.InvalidArgument, "has a session hub", "fleet", "secret", "fleet", "hub")
	for file, data := range filesUnder(t, runner.home) {
		if seed, _ := secret.Key.Seed(); strings.Contains(string(data), string(seed)) {
			t.Errorf("%s has the secret's key", file)
		}
	}

	sidecar := runner.service("sidecar")
	text := readFile(t, path)
	check(t, os.WriteFile(runner.path("pasted"), []byte("\ufeff"+text[:70]+"\r\n  "+text[70:]+"\r\n"), 0o600))
	runner = runner.with("JOBCAR_JOIN=" + runner.path("pasted"))
	equal(t, runner.service("sidecar"), sidecar)
	for _, damaged := range []string{text[:len(text)/2], text[1:]} {
		out, _ := runner.try("--join", damaged, "status")
		wantFailure(t, out, codec.InvalidArgument, "runner secret")
		lacks(t, out, text[20:40])
	}
	runner.fails(codec.InvalidArgument, "leave out session", "--session", "hub", "status")

	f.ok("fleet", "revoke", "fleet", "build")
	eventually(t, "the revoked runner leaves", func() bool { return !sidecar.Alive() })
	f.joining(runner.path("pasted")).fails(codec.PermissionDenied, "revoked", "up")
}
