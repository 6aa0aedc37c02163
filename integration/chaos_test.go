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

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

var (
	chaosJobs  = flag.Int("chaos.jobs", 1500, "jobs in the chaos run")
	chaosKills = flag.Int("chaos.kills", 40, "kills in the chaos run")
	chaosSeed  = flag.Uint64("chaos.seed", 1, "seed of the chaos run's choices")
)

func TestChaos(t *testing.T) {
	verdict := runChaos(t, *chaosJobs, *chaosKills, "")
	t.Log(verdict)
	if len(verdict.faults) > 0 {
		t.Fail()
	}
}

func TestCheckerNoticesAMissingGuard(t *testing.T) {
	for guard, symptom := range map[fault.Guard]string{fault.Deduplication: repeated, fault.EpochFence: misdelivered} {
		t.Run(string(guard), func(t *testing.T) {
			verdict := runChaos(t, 400, 14, guard)
			t.Log(verdict)
			equal(t, len(verdict.faults[symptom]) > 0, true)
		})
	}
}

// chaos is a home in which sessions work while their processes are killed.
type chaos struct {
	*world
	random   *rand.Rand
	agents   []*agent
	steady   *agent // whose sidecar and keeper are spared, to show that they do not grow
	accepted atomic.Int64
	numbers  chan int // of the jobs to start
	pauses   sync.WaitGroup
	tally    map[string]int
}

const sharedRunner = "runner"

func runChaos(t *testing.T, jobs, kills int, without fault.Guard) verdict {
	t.Helper()
	c := &chaos{
		world: newWorld(t, "JOBCAR_SHELL=sh"), random: rand.New(rand.NewPCG(*chaosSeed, 0)),
		numbers: make(chan int), tally: map[string]int{},
	}
	if without != "" {
		c.arm(fault.Point(without))
	}
	check(t, os.Mkdir(c.path("transcripts"), 0o700))
	up := []string{"up"}
	for i := range 6 {
		a := &agent{world: c.as("agent-" + strconv.Itoa(i))}
		a.client = a.world.client()
		a.turn("first")
		c.agents, up = append(c.agents, a), append(up, "--allow", a.session)
	}
	c.as(sharedRunner).ok(up...)
	c.steady = c.agents[0]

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
	samples := c.misbehave(jobs, kills)
	check(t, workers.Wait())
	c.pauses.Wait()

	for _, a := range c.agents {
		settling, cancel := context.WithTimeout(t.Context(), patience/3)
		err := proc.Until(settling, func() bool {
			shown, err := client.Call(settling, a.client, codec.OpSessionShow, codec.None{})
			return err == nil && shown.Quiescent
		})
		if cancel(); err != nil {
			t.Fatal("stuck: ", a.ok("session", "show"), a.ok("inbox", "--peek"), a.ok("hub", "jobs", "--manual_ack"), a.ok("hub", "peers"))
		}
	}
	stopSinks()
	sinks.Wait()
	return c.judge(append(samples, c.sample()))
}

// misbehave spreads kills, pauses and changes of conversation over the run.
func (c *chaos) misbehave(jobs, kills int) (samples []sample) {
	defer close(c.numbers)
	for n := 1; ; {
		for ; n <= jobs*(c.tally["kills"]+1)/(kills+1); n++ {
			c.numbers <- n
		}
		if c.tally["kills"] == kills {
			return samples
		}
		if len(samples) < 5*c.tally["kills"]/kills {
			samples = append(samples, c.sample())
		}
		a := c.agents[c.random.IntN(len(c.agents))]
		switch choice := c.random.IntN(10); {
		case choice < 2:
			c.tally["epoch changes"]++
			// At least this one job ends after its conversation has.
			n := jobs + c.tally["epoch changes"]
			over := c.path("turned-" + strconv.Itoa(n))
			check(c.t, c.submit(c.t.Context(), a, n, "until [ -e '"+over+"' ]; do sleep 0.05; done;"))
			a.turn([]string{"first", "second", "only-" + strconv.Itoa(c.tally["epoch changes"])}[c.random.IntN(3)])
			check(c.t, os.WriteFile(over, nil, 0o600))
		case choice < 4:
			signal, _ := c.victim()
			c.tally["pauses"]++
			signal(syscall.SIGSTOP)
			c.pauses.Add(1)
			time.AfterFunc(time.Duration(10<<c.random.IntN(8))*time.Millisecond, func() { signal(syscall.SIGCONT); c.pauses.Done() })
		default:
			signal, what := c.victim()
			c.tally["kills"]++
			c.tally["kills of "+what]++
			signal(syscall.SIGKILL)
		}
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
