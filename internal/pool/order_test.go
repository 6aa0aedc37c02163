package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// orderRig is a pool with the callers a, b and c, and the runners x and y.
type orderRig struct {
	t      *testing.T
	buses  map[string]*bus.Bus
	queues map[string]*Queue
	remove map[string]func()
}

// onEachBus runs a test where sessions may do anything, and where they have a fleet's permissions.
func onEachBus(t *testing.T, test func(*orderRig)) {
	grants := map[string]subjects.Permissions{}
	for _, name := range []string{"a", "b", "c"} {
		grants[name] = subjects.PermissionsOf(name, []string{testPool}, nil)
	}
	for _, name := range []string{"x", "y"} {
		grants[name] = subjects.PermissionsOf(name, nil, []string{testPool})
	}
	for _, kind := range []string{"open", "fleet"} {
		t.Run(kind, func(t *testing.T) {
			r := &orderRig{t: t, buses: map[string]*bus.Bus{}, queues: map[string]*Queue{}, remove: map[string]func(){}}
			if kind == "open" {
				srv := bustest.StartServer(t)
				for name := range grants {
					r.buses[name] = bustest.Open(t, srv)
				}
			} else {
				srv := bustest.StartServer(t, bustest.WithSessions(grants))
				for name := range grants {
					r.buses[name] = bustest.OpenAs(t, srv, name)
				}
			}
			for _, name := range []string{"x", "y"} {
				q, err := Join(t.Context(), r.buses[name], Name{Pool: testPool}, name)
				check(t, err)
				t.Cleanup(q.Close)
				r.queues[name] = q
			}
			test(r)
		})
	}
}

// queue submits jobs that are given as CALLER+NUMBER, or CALLER+NUMBER:PRIORITY.
func (r *orderRig) queue(jobs string) {
	for _, word := range strings.Fields(jobs) {
		var params protocol.PoolParams
		params.Description, params.Priority, _ = strings.Cut(word, ":")
		job := Job{Pool: testPool, Caller: word[:1], ID: jobIDs.Next()}
		params.JobID = job.ID
		b := r.buses[job.Caller]
		position, err := Submit(r.t.Context(), b, job, NewPosition(b), nats.Header{}, marshal.Pack(params), time.Hour)
		check(r.t, err)
		r.remove[params.Description] = func() { check(r.t, Remove(r.t.Context(), b, job, position)) }
	}
}

// take takes count jobs as a runner does, up to limit at a time, and returns their names.
func (r *orderRig) take(runner string, count, limit int) string {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	var names []string
	for len(names) < count {
		taken, err := r.queues[runner].Take(ctx, min(limit, count-len(names)))
		check(r.t, err)
		for _, m := range taken {
			var params protocol.PoolParams
			check(r.t, marshal.Unpack(m.Data, &params))
			if !m.StartedEarly(ctx) {
				names = append(names, params.Description)
			}
			check(r.t, m.Done(ctx))
		}
	}
	return strings.Join(names, " ")
}

func (r *orderRig) expect(got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("took %s\nwant %s", got, want)
	}
}

func TestPrioritiesThenTurns(t *testing.T) {
	for _, limit := range []int{1, 4} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			onEachBus(t, func(r *orderRig) {
				r.queue("c0:low a1 a2 a3 a4 a5 b1 b2 c1 a6:high b3:high a7:high")
				r.expect(r.take("x", 12, limit), "a6 b3 a7 a1 b1 c1 a2 b2 a3 a4 a5 c0")
			})
		})
	}
}

func TestLaterCallerGetsTheNextTurn(t *testing.T) {
	onEachBus(t, func(r *orderRig) {
		r.queue("a1 a2 a3 a4 a5 a6")
		r.expect(r.take("x", 2, 1), "a1 a2")
		r.queue("b1 b2")
		r.expect(r.take("x", 3, 1), "b1 a3 b2")
		r.queue("c1:high")
		r.expect(r.take("x", 4, 1), "c1 a4 a5 a6")
	})
}

func TestRunnerSkipsWhatAnotherStartedEarly(t *testing.T) {
	onEachBus(t, func(r *orderRig) {
		r.queue("a1 a2 a3 a4 b1 b2 b3")
		r.expect(r.take("x", 2, 1), "a1 b1")
		r.expect(r.take("y", 2, 1), "a2 b2")
		r.expect(r.take("x", 3, 1), "a3 b3 a4")
		r.queue("c1") // nothing comes twice before it
		r.expect(r.take("y", 1, 1), "c1")
	})
}

func TestRemovedJobIsNotTakenEarly(t *testing.T) {
	onEachBus(t, func(r *orderRig) {
		r.queue("a1 a2 b1:high b2:high b3:high")
		r.expect(r.take("x", 1, 1), "b1")
		r.remove["b2"]()
		r.expect(r.take("x", 3, 1), "b3 a1 a2")
	})
}

func TestRunnersTakeALongBacklogOnce(t *testing.T) {
	onEachBus(t, func(r *orderRig) {
		var want []string
		for _, caller := range []string{"a", "b", "c"} {
			for i := range 100 {
				want = append(want, fmt.Sprint(caller, i))
			}
		}
		r.queue(strings.Join(want, " "))
		var got []string
		for range 10 {
			got = append(got, strings.Fields(r.take("x", 10, 7)+" "+r.take("y", 20, 20))...)
		}
		slices.Sort(got)
		slices.Sort(want)
		r.expect(strings.Join(got, " "), strings.Join(want, " "))
	})
}
