package integration

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

var (
	chaosJobs  = flag.Int("chaos.jobs", 700, "jobs in the chaos run")
	chaosKills = flag.Int("chaos.kills", 40, "kills, or faults of the cluster, in the chaos run")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "seed of the chaos run's choices")
)

func TestChaos(t *testing.T) {
	verdict := homeChaos(t, "").run(*chaosJobs, *chaosKills)
	t.Log(verdict)
	if len(verdict.faults) > 0 {
		t.Fail()
	}
}

// chaos is sessions that work while their processes are killed.
type chaos struct {
	*world
	random   *rand.Rand
	agents   []*agent
	steady   *agent // whose sidecar and keeper are spared, to show that they do not grow
	accepted atomic.Int64
	numbers  chan int // of the jobs to start
	pauses   sync.WaitGroup
	verdict
	workers    [2]atomic.Pointer[os.Process]
	repository string // of the jobs with a worktree

	machines map[string]*world // by session
	// rebuilding is held while a runner's home is replaced, so that nothing starts its sidecar.
	rebuilding sync.Mutex
	losses     map[string][]time.Time // by session: when its keeper was killed, or its machine destroyed
	drains     map[string][]time.Time // by runner: when it was drained, and its home deleted
	moves      map[string][]time.Time // by session
	openInMove map[string]bool        // the jobs whose results had not been delivered when their session moved
	readBack   map[string]bool        // the jobs whose files have been read
	operator   func() (*nats.Conn, error)
	// injectFault causes one fault, and adds it to tally["faults"] if it counts towards -chaos.kills.
	injectFault   func()
	awaitRecovery func() // waits until the last fault is over
	// fed is how many jobs have been given out to start, and backlogCheckedAt what it was at the last awaitShortBacklog.
	fed, backlogCheckedAt int
}

// The sessions that work for the agents. Both runners serve the pool.
const (
	sharedRunner  = "runner" // also takes the jobs with on
	secondRunner  = "second-runner"
	workerSession = "workers"
)

func newChaos(w *world) *chaos {
	check(w.t, os.Mkdir(w.path("transcripts"), 0o700))
	w.write("ran", nil)
	return &chaos{
		world: w, random: rand.New(rand.NewPCG(*chaosSeed, 0)), numbers: make(chan int), verdict: newVerdict(),
		repository: w.inRepo("echo first >notes").dir, machines: map[string]*world{},
		losses: map[string][]time.Time{}, drains: map[string][]time.Time{}, moves: map[string][]time.Time{},
		openInMove: map[string]bool{}, readBack: map[string]bool{},
	}
}

// homeChaos has all its sessions in one home. That must have room for every file until the checker has read it.
func homeChaos(t *testing.T, without fault.Guard) *chaos {
	t.Helper()
	c := newChaos(newWorld(t, "JOBCAR_SHELL=sh", "JOBCAR_MAX_DISK=64GiB"))
	if without != "" {
		c.arm(fault.Point(without))
	}
	c.populate(c.as)
	c.awaitRecovery = c.pauses.Wait
	c.operator = func() (*nats.Conn, error) {
		env := c.steady.operator()
		return nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]), nats.NoReconnect())
	}
	c.injectFault = func() {
		signal, what := c.victim()
		if c.random.IntN(4) == 0 {
			c.tally["pauses"]++
			signal(syscall.SIGSTOP)
			c.pauses.Add(1)
			time.AfterFunc(time.Duration(10<<c.random.IntN(8))*time.Millisecond, func() { signal(syscall.SIGCONT); c.pauses.Done() })
			return
		}
		c.tally["faults"]++
		c.tally["kills of "+what]++
		signal(syscall.SIGKILL)
	}
	return c
}

// populate starts the agents, and the sessions that work for them.
func (c *chaos) populate(machine func(session string) *world) {
	for i := range 6 {
		a := &agent{world: machine("agent-" + strconv.Itoa(i)).withScriptedAgent(), chaos: c}
		a.client = a.world.client()
		a.turn("first")
		c.agents = append(c.agents, a)
		c.machines[a.session] = a.world
	}
	c.steady = c.agents[0]
	for _, name := range []string{sharedRunner, secondRunner, workerSession} {
		c.machines[name] = machine(name)
	}
	c.startRunner(sharedRunner)
	c.startRunner(secondRunner)
	c.machines[workerSession].ok("up")
}

// startRunner gives it so few places that jobs wait in the pool, and are taken out of order.
func (c *chaos) startRunner(name string) {
	flags := []string{"--pool", chaosPool, "--pool_jobs", "3"}
	for _, a := range c.agents {
		flags = append(flags, "--allow", a.session)
	}
	c.machines[name].withScriptedAgent(flags...)
}

// keepRunnersUp does a service manager's work. An agent's own commands bring back its sidecar.
func (c *chaos) keepRunnersUp(ctx context.Context) {
	for ; ctx.Err() == nil; think(ctx, 100*time.Millisecond) {
		for _, name := range []string{sharedRunner, secondRunner} {
			c.rebuilding.Lock()
			if sidecar, _ := c.machines[name].sessionDir().Sidecar().Holder(); !sidecar.Alive() {
				_, _ = c.machines[name].try("get", "none")
			}
			c.rebuilding.Unlock()
		}
	}
}

func (c *chaos) run(jobs, faults int) verdict {
	t := c.t
	t.Helper()
	sinking, stopSinks := context.WithCancel(t.Context())
	var sinks sync.WaitGroup
	defer sinks.Wait()
	defer stopSinks()
	sinks.Go(func() { c.keepRunnersUp(sinking) })
	for i := range c.workers {
		sinks.Go(func() { c.keepWorking(sinking, &c.workers[i]) })
	}
	hosts, working := errgroup.WithContext(t.Context())
	for _, a := range c.agents {
		sinks.Go(func() { a.takeSnapshots(sinking) })
		for i := range a.sinks {
			sinks.Go(func() { a.sink(sinking, i) })
			hosts.Go(func() (err error) {
				for n := range c.numbers {
					if err == nil {
						err = c.submit(working, a, n)
					}
					if to := c.agents[n%len(c.agents)]; err == nil && n%11 == 0 && to != a && !a.moves {
						err = a.send(working, to, n)
					}
				}
				return err
			})
		}
	}
	samples := c.injectFaults(jobs, faults)
	check(t, hosts.Wait())

	for _, a := range c.agents {
		settling, cancel := context.WithTimeout(t.Context(), stepTimeout)
		err := proc.Until(settling, func() bool {
			shown, err := client.Call(settling, a.client, codec.OpSessionShow, codec.None{})
			return err == nil && shown.Quiescent
		})
		cancel()
		if err != nil {
			for _, status := range []string{"queued", "running"} {
				for _, job := range reply[codec.JobList](a.world, "list", "--status", status).Jobs {
					t.Log(job.Status, job.Pool, codec.OrZero(job.Runner), a.ok("why", job.ID))
				}
			}
			t.Fatal("stuck: ", a.ok("session", "show"), a.ok("inbox", "--peek"))
		}
	}
	for _, a := range c.agents {
		c.readBackFiles(a)
	}
	stopSinks()
	sinks.Wait()
	return c.judge(append(samples, c.sample()))
}

// injectFaults spreads faults and changes of conversation over the run.
func (c *chaos) injectFaults(jobs, faults int) (samples []sample) {
	defer close(c.numbers)
	newConversations := 0
	for {
		c.feed(jobs*(c.tally["faults"]+1)/(faults+1) - c.fed)
		if c.tally["faults"] == faults {
			c.awaitRecovery()
			return samples
		}
		c.awaitShortBacklog()
		if len(samples) < min(20, max(5, faults/5))*c.tally["faults"]/faults {
			samples = append(samples, c.sample())
		}
		// Chance alone can leave a short run without any new conversation.
		overdue := newConversations < min(3, c.tally["faults"]/4)
		if c.random.IntN(5) > 0 && !overdue {
			c.injectFault()
			continue
		}
		a := c.agents[c.random.IntN(len(c.agents))]
		c.tally["epoch changes"]++
		// At least this one job ends after its conversation has.
		late := plainJob(a, 2*jobs+c.tally["epoch changes"])
		late.gate = c.path("turned-" + late.token)
		check(c.t, c.submitJobs(c.t.Context(), a, late))
		key := []string{"first", "second", ""}[c.random.IntN(3)]
		if key == "" || overdue {
			newConversations++
			key = "only-" + strconv.Itoa(newConversations)
		}
		a.turn(key)
		check(c.t, os.WriteFile(late.gate, nil, 0o600))
	}
}

// awaitShortBacklog keeps a long run from starting jobs faster than its small pool ends them.
func (c *chaos) awaitShortBacklog() {
	const everyJobs, maxRunning = 2000, 200
	if c.fed < c.backlogCheckedAt+everyJobs {
		return
	}
	c.backlogCheckedAt = c.fed
	eventually(c.t, "the backlog is short", func() bool {
		shown, err := client.Call(c.t.Context(), c.steady.client, codec.OpSessionShow, codec.None{})
		return err == nil && shown.Running < maxRunning
	})
}

func (c *chaos) feed(jobs int) {
	for range jobs {
		c.fed++
		c.numbers <- c.fed
	}
}

// victim chooses processes of this home that are running now.
func (c *chaos) victim() (signal func(syscall.Signal), what string) {
	for {
		a := c.agents[c.random.IntN(len(c.agents))]
		name := a.session
		if a == c.steady || c.random.IntN(4) == 0 {
			name = []string{sharedRunner, secondRunner, workerSession}[c.random.IntN(3)]
		}
		broker, _ := home.Home(c.home).Broker().Holder()
		sidecar, _ := home.Home(c.home).Session(name).Sidecar().Holder()
		keeper, _ := home.Home(c.home).Session(name).Keeper().Holder()
		what = []string{"sidecar", "sidecar", "sidecar", "sidecar", "sink", "sink", "worker", "worker", "broker", "broker", "keeper", "everything"}[c.random.IntN(12)]
		victims := map[string][]proc.ID{"sidecar": {sidecar}, "broker": {broker}, "keeper": {keeper}, "everything": {keeper, sidecar, broker}}[what]
		i := c.random.IntN(2)
		if child := map[string]*os.Process{"sink": a.sinks[i].Load(), "worker": c.workers[i].Load()}[what]; child != nil && child.Signal(syscall.Signal(0)) == nil {
			return func(s syscall.Signal) { _ = child.Signal(s) }, what
		}
		if len(victims) == 0 || !victims[0].Alive() {
			continue
		}
		return func(s syscall.Signal) {
			if s == syscall.SIGKILL && victims[0] == keeper {
				c.losses[name] = append(c.losses[name], time.Now())
			}
			for _, p := range victims {
				p.Signal(s)
			}
		}, what
	}
}
