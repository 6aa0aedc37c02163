//go:build netns

package integration

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// clusterChaos is chaos on three servers, with a network namespace for each
// server and each session, and credentials for each session.
type clusterChaos struct {
	*chaos
	fleet    *testFleet
	hosts    map[*world]host
	admin    *nats.Conn
	mover    *agent
	probe    *client.Client
	healed   chan func() // gives the end of the last fault, when that is due
	probing  sync.WaitGroup
	recovery []time.Duration // from the death of the results' leader to the next delivery
}

func TestNetnsClusterChaos(t *testing.T) {
	c := &clusterChaos{chaos: newChaos(anotherWorld(t)), hosts: map[*world]host{}, healed: make(chan func(), 1)}
	servers := []host{newHost(t), newHost(t), newHost(t)}
	c.fleet = initFleet(c.world, "--node", servers[0].address, "--node", servers[1].address, "--node", servers[2].address)
	for i, n := range c.fleet.nodes {
		n.world = c.place(n.with(), servers[i])
	}
	c.fleet.startNodes()
	c.admin = c.fleet.dial("operator")
	c.operator = func() (*nats.Conn, error) {
		return nats.Connect(c.fleet.URL, nats.UserCredentials(c.fleet.Operator), nats.NoReconnect())
	}
	machine := func(session string) *world {
		return c.place(c.fleet.member(session, "--submit", chaosPool, "--serve", chaosPool).with("JOBCAR_SHELL=sh", "JOBCAR_LOST_AFTER=40s"), newHost(t))
	}
	c.populate(machine)
	c.mover = c.agents[len(c.agents)-1]
	c.mover.moves = true
	c.probe = machine("probe").client()

	c.healed <- func() {}
	c.injectFault, c.awaitRecovery = c.injectClusterFault, func() { (<-c.healed)() }
	verdict := c.run(*chaosJobs, *chaosKills)
	t.Log(verdict)
	for name, w := range c.machines {
		log, _ := os.ReadFile(w.sessionDir().Sidecar().Path("log"))
		for line := range strings.Lines(string(log)) {
			if !strings.Contains(line, "msg=retrying") && !strings.Contains(line, "another server") {
				t.Log(name, strings.TrimSpace(line))
			}
		}
	}
	slices.Sort(c.recovery)
	t.Logf("from a leader's death to the next delivery, %d times: least %v, median %v, most %v",
		len(c.recovery), c.recovery[0], c.recovery[len(c.recovery)/2], c.recovery[len(c.recovery)-1])
	if len(verdict.faults) > 0 {
		t.Fail()
	}
}

func (c *clusterChaos) place(w *world, h host) *world {
	w.within = h.within()
	c.hosts[w] = h
	return w
}

// injectClusterFault begins a fault while jobs are under way. The jobs that follow meet it.
func (c *clusterChaos) injectClusterFault() {
	(<-c.healed)()
	c.feed(*chaosJobs / *chaosKills / 2)
	c.replaceMachine()
	stream := []subjects.Stream{subjects.ResultStream, subjects.LedgerStream, subjects.PoolStream, subjects.ClaimStream, subjects.BodyStream}[c.random.IntN(5)]
	session := c.machines[[]string{"agent-1", "agent-2", "agent-3", sharedRunner, secondRunner, workerSession}[c.random.IntN(6)]]
	lasting := time.Duration(1+c.random.IntN(14)) * time.Second
	// A fault ends by itself, because the jobs that it holds up also hold up the next.
	later := func(heal func()) {
		time.AfterFunc(lasting, func() {
			heal()
			c.healed <- c.awaitReplicas
		})
	}
	kinds := []struct {
		name  string
		begin func()
	}{
		{"kills of the results' leader", func() {
			victim := c.fleet.leader(c.admin, subjects.ResultStream)
			victim.process.kill()
			c.probing.Go(c.timeRecovery)
			later(victim.run)
		}},
		{"partitions of a leader from the other servers", func() {
			later(c.hosts[c.fleet.leader(c.admin, stream).world].drop("ip saddr 10.77.0.1-10.77.0.3 ip daddr 10.77.0.1-10.77.0.3"))
		}},
		{"rolling restarts", func() {
			lasting = 0
			later(func() {
				for _, n := range c.fleet.nodes {
					_ = n.process.cmd.Process.Signal(syscall.SIGTERM)
					<-n.process.done
					n.run()
					c.awaitReplicas()
				}
			})
		}},
		{"partitions of a session", func() { later(c.hosts[session].drop("meta l4proto tcp")) }},
		{"kills of a leader and a sidecar", func() {
			victim := c.fleet.leader(c.admin, stream)
			sidecar, _ := home.Home(session.home).Session(session.session).Sidecar().Holder()
			victim.process.kill()
			sidecar.Signal(syscall.SIGKILL)
			later(victim.run)
		}},
		{"partitions of a leader from everything", func() { later(c.hosts[c.fleet.leader(c.admin, stream).world].drop("meta l4proto tcp")) }},
	}
	kind := kinds[c.tally["faults"]%len(kinds)]
	c.tally["faults"]++
	c.tally[kind.name]++
	kind.begin()
}

// replaceMachine gives a session a new home, or kills a worker. The cluster's next fault meets what follows.
func (c *clusterChaos) replaceMachine() {
	runner := []string{sharedRunner, sharedRunner, secondRunner}[c.tally["faults"]%3]
	kinds := []struct {
		name string
		do   func()
	}{
		{"runners destroyed with their homes", func() {
			defer c.holdJobs(c.agents[1])()
			c.rebuilding.Lock()
			defer c.rebuilding.Unlock()
			c.losses[runner] = append(c.losses[runner], time.Now())
			c.destroyMachine(c.machines[runner])
			c.startRunner(runner)
		}},
		{"moves of a session", c.moveSession},
		{"runners drained, and their homes deleted", func() {
			c.rebuilding.Lock()
			defer c.rebuilding.Unlock()
			c.machines[runner].destroyRunner()
			c.drains[runner] = append(c.drains[runner], time.Now())
			c.startRunner(runner)
		}},
		{"kills of a worker", func() { _ = c.workers[0].Load().Kill() }},
		{"moves of a session", c.moveSession},
	}
	kind := kinds[c.tally["faults"]%len(kinds)]
	c.tally[kind.name]++
	kind.do()
}

// holdJobs starts jobs that cannot end before release is called, since most are too short to be
// under way at any given moment. It returns once those for the shared runner are running.
func (c *clusterChaos) holdJobs(a *agent) (release func()) {
	var jobs []acceptedJob
	first := 10 * (*chaosJobs + c.tally["faults"])
	gate := c.path("released-" + strconv.Itoa(first))
	for i := range 8 {
		job := plainJob(a, first+i)
		job.on = sharedRunner
		job.exitCode = 0
		job.inputBytes = 70 << 10
		job.maxAttempts = 1 + i%2*2
		if i != 4 { // whose result its group holds meanwhile
			job.gate = gate
		}
		if i == 3 || i == 6 {
			job.on = ""
			job.pool = chaosPool
		}
		jobs = append(jobs, job)
	}
	jobs[2].after = jobs[1].token
	jobs[7].failures = 1
	check(c.t, c.submitJobs(c.t.Context(), a, jobs[:4]...))
	check(c.t, c.submitGroup(c.t.Context(), a, codec.UntilAll, jobs[4:]))
	eventually(c.t, "the held jobs run", func() bool {
		steps := c.readSteps()
		return steps.has("begin:"+jobs[0].label(1)) && steps.has("begin:"+jobs[1].label(1))
	})
	return func() { check(c.t, os.WriteFile(gate, nil, 0o600)) }
}

// moveSession leaves the mover's jobs under way, and its results pending.
func (c *clusterChaos) moveSession() {
	a := c.mover
	defer c.holdJobs(a)()
	a.conversationMu.Lock()
	defer a.conversationMu.Unlock()
	for i := range a.sinks {
		if sink := a.sinks[i].Load(); sink != nil {
			_ = sink.Kill() // it may have just left
		}
		eventually(c.t, "the sink is gone", func() bool { return a.sinks[i].Load() == nil })
	}
	c.readBackFiles(a) // the new home will not know the jobs that have been consumed
	delivered, _ := c.readTranscripts(a.session + ".")
	for _, job := range a.jobs {
		c.openInMove[job.id] = len(delivered[job.id]) == 0 || c.openInMove[job.id]
	}
	c.moves[a.session] = append(c.moves[a.session], time.Now())
	c.destroyMachine(c.machines[a.session])
	a.withScriptedAgent()
}

// destroyMachine kills a session's services and jobs, which have its namespace to themselves, and deletes its home.
func (c *clusterChaos) destroyMachine(w *world) {
	w.loseMachine()
	for pid := range strings.FieldsSeq(tooling(c.t, ".", nil, "ip", "netns", "pids", c.hosts[w].name)) {
		proc.Identify(decode[int](c.t, pid)).Signal(syscall.SIGKILL)
	}
	eventually(c.t, "its home is gone", func() bool { return os.RemoveAll(w.home) == nil })
}

// timeRecovery starts a job just after a leader's death, and takes its result.
func (c *clusterChaos) timeRecovery() {
	died := time.Now()
	job, err := c.probe.Start(c.t.Context(), codec.StartParams{Command: "true", Description: "probe", Background: true})
	if err != nil {
		c.t.Error(err)
		return
	}
	eventually(c.t, "the probe's result arrives", func() bool {
		reply, _ := c.probe.Wait(c.t.Context(), job.ID, stepTimeout)
		return codec.OrZero(reply).Consumed
	})
	c.recovery = append(c.recovery, time.Since(died).Round(10*time.Millisecond))
}

// awaitReplicas keeps one fault from running into the next: a cluster of three
// promises nothing while two of its servers are behind.
func (c *clusterChaos) awaitReplicas() {
	c.probing.Wait()
	// A leader that was cut off can need minutes; see docs/fleet.md.
	ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Minute)
	defer cancel()
	for _, name := range subjects.Streams() {
		if proc.Until(ctx, func() bool {
			replicas := streamInfo(c.t, c.admin, name).Cluster.Replicas
			return len(replicas) == 2 && replicas[0].Current && replicas[1].Current
		}) != nil {
			c.t.Fatalf("a replica stays behind: %s", marshal.JSON.Encode(streamInfo(c.t, c.admin, name)))
		}
	}
}
