package pool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// orderRig is a pool with the callers a, b and c, and the runners x and y.
type orderRig struct {
	t      *testing.T
	buses  map[string]*bus.Bus
	queues map[string]*Queue
	// shares has the jobs that follow each other share messages, where they can.
	shares    bool
	entries   map[string]Entry  // by name
	positions map[string]string // by id
}

// onEachBus runs a test where sessions may do anything, and where they have a fleet's permissions.
func onEachBus(t *testing.T, test func(*orderRig)) {
	for _, kind := range []string{"open", "fleet", "shared"} {
		t.Run(kind, func(t *testing.T) { test(newOrderRig(t, kind)) })
	}
}

func newOrderRig(t *testing.T, kind string) *orderRig {
	grants := map[string]subjects.Permissions{}
	for _, name := range []string{"a", "b", "c"} {
		grants[name] = subjects.PermissionsOf(name, []string{testPool}, nil)
	}
	for _, name := range []string{"x", "y"} {
		grants[name] = subjects.PermissionsOf(name, nil, []string{testPool})
	}
	jobIDs = ids.NewSeries(ids.JobPrefix) // so that the first jobs are of one range
	r := &orderRig{
		t: t, buses: map[string]*bus.Bus{}, queues: map[string]*Queue{},
		shares: kind == "shared", entries: map[string]Entry{}, positions: map[string]string{},
	}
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
	r.join("x")
	r.join("y")
	return r
}

// join gives a runner a new handle on the queue, as after a restart.
func (r *orderRig) join(runner string) {
	if old := r.queues[runner]; old != nil {
		old.Close()
	}
	q, err := Join(r.t.Context(), r.buses[runner], Name{Pool: testPool}, runner)
	check(r.t, err)
	r.t.Cleanup(q.Close)
	r.queues[runner] = q
}

// queue submits jobs that are given as CALLER+NUMBER, or CALLER+NUMBER:PRIORITY.
func (r *orderRig) queue(jobs string) {
	var all [][]Entry // by message
	for _, word := range strings.Fields(jobs) {
		var params protocol.PoolParams
		params.Description, params.Priority, _ = strings.Cut(word, ":")
		e := newEntry(Job{Pool: testPool, Caller: word[:1], ID: jobIDs.Next()}, params)
		r.entries[params.Description] = e
		if last := len(all) - 1; r.shares && last >= 0 && mayShare(all[last][0], e) {
			all[last] = append(all[last], e)
		} else {
			all = append(all, []Entry{e})
		}
	}
	for _, entries := range all {
		b := r.buses[entries[0].Job.Caller]
		var position string
		var err error
		if r.shares {
			position, err = submitShared(r.t.Context(), b, ids.RandomToken(), entries)
		} else {
			position, err = SubmitAt(r.t.Context(), b, entries[0], newPosition(b))
		}
		check(r.t, err)
		for _, e := range entries {
			r.positions[e.Job.ID] = position
		}
	}
}

func mayShare(a, b Entry) bool {
	rangeOfA, _ := rangeOf(a.Job.ID)
	rangeOfB, _ := rangeOf(b.Job.ID)
	return rangeOfA == rangeOfB && a.Job.Caller == b.Job.Caller && a.Priority == b.Priority
}

// job returns the job of that name, as its owner knows it.
func (r *orderRig) job(name string) Job {
	job := r.entries[name].Job
	job.Sharing = SharingAt(r.buses[job.Caller], r.positions[job.ID])
	return job
}

// stop withdraws jobs as their owner does.
func (r *orderRig) stop(names string) {
	for _, name := range strings.Fields(names) {
		job := r.job(name)
		claims := NewClaims(r.buses[job.Caller])
		_, err := claims.Try(r.t.Context(), job, Claim{By: job.Caller, Withdrawn: codec.Stopped}, time.Hour)
		check(r.t, err)
		check(r.t, Remove(r.t.Context(), claims, job, r.positions[job.ID], time.Hour))
	}
}

// claim claims a job as a runner does, and returns its name if the runner has won it.
func (r *orderRig) claim(runner string, m Message) (name string, won bool) {
	var params protocol.PoolParams
	check(r.t, marshal.Unpack(m.Data, &params))
	m.Job.ID = params.JobID
	first, err := m.Claims.Try(r.t.Context(), m.Job, Claim{By: runner}, time.Hour)
	check(r.t, err)
	return params.Description, !first.Found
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
			if name, won := r.claim(runner, m); won {
				names = append(names, name)
			} else if !m.IsDone(ctx) {
				r.t.Fatalf("%s was handed %s, which is not known to have been started", runner, name)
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

// The queue delivers what was put back in any order, and a request that is still open gets later jobs first.
func TestOrderHoldsWhateverARunnerHasRoomFor(t *testing.T) {
	const want = "a7 b3 a8 b4 a9 a1 b1 c1 a2 b2 a3 a4 a5 a6 c0"
	for seed := range uint64(5) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onEachBus(t, func(r *orderRig) {
				random := rand.New(rand.NewPCG(seed, 0))
				r.queue("c0:low a1 a2 a3 a4 a5 a6 b1 b2 c1 a7:high b3:high a8:high b4:high a9:high")
				var got []string
				for left := len(strings.Fields(want)); left > 0; {
					room := 1 + random.IntN(min(left, 4))
					got = append(got, r.take("x", room, room))
					left -= room
				}
				r.expect(strings.Join(got, " "), want)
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
		r.stop("b2")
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
