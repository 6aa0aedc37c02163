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
	chaosJobs  = flag.Int("chaos.jobs", 1500, "jobs in the chaos run")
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
	tally    map[string]int

	machines map[string]*world // by session
	pooled   bool              // there is a pool with runners
	operator func() (*nats.Conn, error)
	// injectFault causes one fault, and adds it to tally["faults"] if it counts towards -chaos.kills.
	injectFault   func()
	awaitRecovery func() // waits until the last fault is over
	fed           int
}

const sharedRunner = "runner"

func newChaos(w *world) *chaos {
	check(w.t, os.Mkdir(w.path("transcripts"), 0o700))
	return &chaos{world: w, random: rand.New(rand.NewPCG(*chaosSeed, 0)), numbers: make(chan int), tally: map[string]int{}, machines: map[string]*world{}}
}

// homeChaos has all its sessions in one home.
func homeChaos(t *testing.T, without fault.Guard) *chaos {
	t.Helper()
	c := newChaos(newWorld(t, "JOBCAR_SHELL=sh"))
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

// populate starts the agents, and a runner for them all.
func (c *chaos) populate(machine func(session string) *world, runnerFlags ...string) {
	up := append([]string{"up"}, runnerFlags...)
	for i := range 6 {
		a := &agent{world: machine("agent-" + strconv.Itoa(i)), chaos: c}
		a.client = a.world.client()
		a.turn("first")
		c.agents = append(c.agents, a)
		c.machines[a.session] = a.world
		up = append(up, "--allow", a.session)
	}
	c.machines[sharedRunner] = machine(sharedRunner)
	c.steady = c.agents[0]
	c.machines[sharedRunner].ok(up...)
}

func (c *chaos) run(jobs, faults int) verdict {
	t := c.t
	t.Helper()
	sinking, stopSinks := context.WithCancel(t.Context())
	var sinks sync.WaitGroup
	defer sinks.Wait()
	defer stopSinks()
	workers, working := errgroup.WithContext(t.Context())
	for _, a := range c.agents {
		sinks.Go(func() { a.takeSnapshots(sinking) })
		for i := range a.sinks {
			sinks.Go(func() { a.sink(sinking, i) })
			workers.Go(func() (err error) {
				for n := range c.numbers {
					if err == nil {
						err = c.submit(working, a, n, map[bool]string{true: "sleep 0.2;"}[n%10 == 0])
					}
					if to := c.agents[n%len(c.agents)]; err == nil && n%11 == 0 && to != a {
						err = a.send(working, to, n)
					}
				}
				return err
			})
		}
	}
	samples := c.injectFaults(jobs, faults)
	check(t, workers.Wait())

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
	stopSinks()
	sinks.Wait()
	return c.judge(append(samples, c.sample()))
}

// injectFaults spreads faults and changes of conversation over the run.
func (c *chaos) injectFaults(jobs, faults int) (samples []sample) {
	defer close(c.numbers)
	for {
		c.feed(jobs*(c.tally["faults"]+1)/(faults+1) - c.fed)
		if c.tally["faults"] == faults {
			c.awaitRecovery()
			return samples
		}
		if len(samples) < min(20, max(5, faults/5))*c.tally["faults"]/faults {
			samples = append(samples, c.sample())
		}
		if c.random.IntN(5) > 0 {
			c.injectFault()
			continue
		}
		a := c.agents[c.random.IntN(len(c.agents))]
		c.tally["epoch changes"]++
		// At least this one job ends after its conversation has.
		late := 2*jobs + c.tally["epoch changes"]
		over := c.path("turned-" + strconv.Itoa(late))
		check(c.t, c.submit(c.t.Context(), a, late, "until [ -e '"+over+"' ]; do sleep 0.05; done;"))
		a.turn([]string{"first", "second", "only-" + strconv.Itoa(c.tally["epoch changes"])}[c.random.IntN(3)])
		check(c.t, os.WriteFile(over, nil, 0o600))
	}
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
		if a == c.steady {
			name = sharedRunner
		}
		broker, _ := home.Home(c.home).Broker().Holder()
		sidecar, _ := home.Home(c.home).Session(name).Sidecar().Holder()
		keeper, _ := home.Home(c.home).Session(name).Keeper().Holder()
		what = []string{"sidecar", "sidecar", "sidecar", "sidecar", "sink", "sink", "broker", "broker", "keeper", "everything"}[c.random.IntN(10)]
		victims := map[string][]proc.ID{"sidecar": {sidecar}, "broker": {broker}, "keeper": {keeper}, "everything": {keeper, sidecar, broker}}[what]
		if sink := a.sinks[c.random.IntN(2)].Load(); what == "sink" && sink != nil && sink.Signal(syscall.Signal(0)) == nil {
			return func(s syscall.Signal) { _ = sink.Signal(s) }, what
		}
		if len(victims) == 0 || !victims[0].Alive() {
			continue
		}
		if victims[0] == keeper {
			c.tally["keeper of "+name] = 1
		}
		return func(s syscall.Signal) {
			for _, p := range victims {
				p.Signal(s)
			}
		}, what
	}
}
