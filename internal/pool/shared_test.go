package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// stored returns how many jobs each message in the queue was stored with.
func (r *orderRig) stored() (jobs []int) {
	q := r.queues["x"]
	peek := bus.Peek{Stream: subjects.QueuedStream, Filter: q.name.filter(subjects.QueuedStream, subjects.Any), Session: subjects.Counter("x"), Served: true}
	check(r.t, q.bus.Peek(r.t.Context(), peek, func(m *bus.Stored) bool {
		if len(m.Data) > 0 {
			jobs = append(jobs, countJobs(m))
		}
		return true
	}))
	return jobs
}

func (r *orderRig) expectQueued(want int) {
	r.t.Helper()
	count, err := countQueued(r.t.Context(), r.buses["x"], "x", testPool)
	check(r.t, err)
	if count.Queued != want {
		r.t.Fatalf("%d jobs are counted, want %d", count.Queued, want)
	}
}

// awaitEmpty has a runner ask for jobs until the queue is empty. It must be given none.
func (r *orderRig) awaitEmpty(runner string) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	var taking errgroup.Group
	taking.Go(func() error {
		if taken, _ := r.queues[runner].Take(ctx, 1); len(taken) > 0 {
			return fmt.Errorf("%s was handed %s", runner, taken[0].Job.ID)
		}
		return nil
	})
	err := proc.Until(ctx, func() bool { return len(r.stored()) == 0 })
	cancel()
	check(r.t, errors.Join(err, taking.Wait()))
}

func (r *orderRig) takeOne(runner string) Message {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	taken, err := r.queues[runner].Take(ctx, 1)
	check(r.t, err)
	return taken[0]
}

// submitTogether submits entries while the first is held up on its way to the disk.
func (r *orderRig) submitTogether(entries []Entry) {
	tasks := background.NewGroup(slog.New(slog.DiscardHandler))
	defer tasks.Stop()
	var recorded sync.WaitGroup
	recorded.Add(len(entries))
	s := NewSubmitter(r.buses["a"], tasks, func() error {
		recorded.Wait()
		return nil
	})
	positions := make([]string, len(entries))
	var submitting errgroup.Group
	for i, e := range entries {
		entered := make(chan struct{})
		submitting.Go(func() (err error) {
			positions[i], err = s.Submit(r.t.Context(), e, func(string) error {
				recorded.Done()
				close(entered)
				return nil
			})
			return err
		})
		<-entered
	}
	check(r.t, submitting.Wait())
	for i, e := range entries {
		r.positions[e.Job.ID] = positions[i]
	}
}

func (r *orderRig) newEntries(count int) (entries []Entry) {
	for range count {
		var params protocol.PoolParams
		params.Description = fmt.Sprint("a", len(r.entries)+1)
		r.entries[params.Description] = newEntry(Job{Pool: testPool, Caller: "a", ID: jobIDs.Next()}, params)
		entries = append(entries, r.entries[params.Description])
	}
	return entries
}

func TestJobsThatAreQueuedTogetherShareMessagesAndClaims(t *testing.T) {
	r := newOrderRig(t, "shared")
	entries := r.newEntries(70)
	r.submitTogether(entries)
	r.expect(fmt.Sprint(r.stored()), "[1 30 32 7]")
	r.expectQueued(70)

	r.expect(r.take("x", 1, 1), "a1")
	taken, err := r.queues["x"].Take(t.Context(), 30)
	check(t, err)
	log := taken[0].envelope.log()
	var claiming sync.WaitGroup
	check(t, log.exclusively(t.Context(), func() error { // as during an earlier write
		for _, m := range taken {
			claiming.Go(func() { r.claim("x", m) })
		}
		return proc.Until(t.Context(), func() bool {
			log.mu.Lock()
			defer log.mu.Unlock()
			return len(log.wanted) == 30
		})
	}))
	claiming.Wait()
	first, err := r.buses["a"].Next(t.Context(), subjects.ClaimStream, log.filter, 0)
	check(t, err)
	var entry logEntry
	check(t, marshal.Unpack(first.Data, &entry))
	if len(entry.Jobs) != 30 {
		t.Fatalf("the first claim is on %d jobs", len(entry.Jobs))
	}
}

func TestOnlyLikeJobsShareAMessage(t *testing.T) {
	for name, change := range map[string]func(*Entry){
		"not allowed":    func(e *Entry) { e.MayShare = false },
		"priority":       func(e *Entry) { e.Priority = codec.PriorityHigh },
		"owner":          func(e *Entry) { e.Header.Set(subjects.ForHeader, jobIDs.Next()) },
		"timeout":        func(e *Entry) { e.Keep = time.Minute },
		"second attempt": func(e *Entry) { e.Job.Attempt = 2 },
		"size":           func(e *Entry) { e.Body = make([]byte, maxSharedBytes) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newOrderRig(t, "shared")
			entries := r.newEntries(4)
			change(&entries[3])
			r.submitTogether(entries)
			r.expect(fmt.Sprint(slices.Sorted(slices.Values(r.stored()))), "[1 1 2]")
		})
	}
}

func TestJobThatIsNotOnDiskIsNotQueued(t *testing.T) {
	r := newOrderRig(t, "shared")
	tasks := background.NewGroup(slog.New(slog.DiscardHandler))
	defer tasks.Stop()
	broken := errors.New("the disk is broken")
	var recorded sync.WaitGroup
	recorded.Add(3)
	s := NewSubmitter(r.buses["a"], tasks, func() error {
		recorded.Wait()
		return broken
	})
	var submitting sync.WaitGroup
	for _, e := range r.newEntries(3) {
		submitting.Go(func() {
			_, err := s.Submit(t.Context(), e, func(string) error {
				recorded.Done()
				return nil
			})
			if !errors.Is(err, broken) {
				t.Errorf("got %v", err)
			}
		})
	}
	submitting.Wait()
	r.expect(fmt.Sprint(r.stored()), "[]")
}

func TestRunnersSplitASharedMessage(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2 a3 a4 a5 a6")
	r.expect(r.take("x", 2, 2), "a1 a2")
	r.expectQueued(4)
	r.expect(r.take("y", 1, 1), "a3")
	r.stop("a4")
	r.expectQueued(2)
	r.expect(r.take("x", 1, 1), "a5")
	r.expect(r.take("y", 1, 1), "a6")
	r.expectQueued(0)
	r.awaitEmpty("x")
}

func TestPriorityHoldsForTheRestOfAnotherRunnersMessage(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1:high a2:high a3:high a4:low a5:low")
	first := r.takeOne("x")
	r.claim("x", first) // its message is unanswered, so y is delivered the other
	r.expect(r.take("y", 4, 1), "a2 a3 a4 a5")
}

func TestJobThatIsPutBackKeepsItsTurn(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2 a3")
	r.takeOne("x").PutBack(t.Context(), 0)
	r.expect(r.take("x", 3, 1), "a1 a2 a3")
}

func TestPostponedJobsWaitOutTheirDelay(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2")
	for range 2 {
		r.takeOne("x").PutBack(t.Context(), time.Hour)
	}
	r.queue("a3:low")
	r.expect(r.take("x", 1, 1), "a3")
}

func TestSharedMessageWaitsForARunnerThatDiedAfterItsClaim(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2")
	unfinished := r.takeOne("x")
	r.claim("x", unfinished)
	check(t, unfinished.envelope.unanswered.Nak()) // as after ackWait
	r.join("x")
	r.expectQueued(2)

	r.expect(r.take("y", 1, 1), "a2")
	doubtful := r.takeOne("y")
	if name, won := r.claim("y", doubtful); name != "a1" || won || doubtful.IsDone(t.Context()) {
		t.Fatalf("y was handed %s, and won it: %v", name, won)
	}
	doubtful.PutBack(t.Context(), 0)
	r.queues["y"].Close()

	again := r.takeOne("x")
	name, _ := r.claim("x", again)
	r.expect(name, "a1")
	check(t, again.Done(t.Context()))
	r.awaitEmpty("x")
}

func TestSharedMessageIsRemovedWithItsLastJob(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2 a3 a4")
	r.expect(r.take("x", 1, 1), "a1")
	r.stop("a2 a4")
	r.expect(fmt.Sprint(r.stored()), "[4]")
	r.stop("a3")
	r.expect(fmt.Sprint(r.stored()), "[]")
}

func TestSharedJobThatWasGivenUpIsNotStartedLater(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2")
	unfinished := r.takeOne("x")
	r.claim("x", unfinished)
	check(t, unfinished.envelope.unanswered.Nak())
	job := r.job("a1")
	check(t, Remove(t.Context(), NewClaims(r.buses["a"]), job, r.positions[job.ID], time.Hour))
	r.join("x")
	name, _ := r.claim("x", r.takeOne("x"))
	r.expect(name, "a2")
}

func TestSharedJobThatIsQueuedAgainRunsOnce(t *testing.T) {
	r := newOrderRig(t, "shared")
	r.queue("a1 a2")
	e := r.entries["a2"]
	_, err := SubmitAt(t.Context(), r.buses["a"], e, sharedPosition("unconfirmed", nil))
	check(t, err)
	r.queue("b1:low")
	r.expect(r.take("x", 2, 2), "a1 a2")
	r.join("x") // with no memory of them
	r.expect(r.take("x", 1, 1), "b1")
}

func TestOwnerWithoutARecordFindsTheClaim(t *testing.T) {
	onEachBus(t, func(r *orderRig) {
		r.queue("a1 a2 a3")
		r.expect(r.take("x", 1, 1), "a1")
		unknown := func(name string) Job {
			job := r.job(name)
			job.Sharing = SharingAt(r.buses["a"], "")
			return job
		}
		if r.shares { // a later claim in the other place does not count
			forged := r.job("a1")
			forged.Sharing = Alone
			_, err := NewClaims(r.buses["y"]).Try(t.Context(), forged, Claim{By: "y"}, time.Hour)
			check(r.t, err)
		}
		claims := NewClaims(r.buses["a"])
		claim, err := claims.On(t.Context(), unknown("a1"))
		check(r.t, err)
		r.expect(claim.Runner(), "x")

		_, err = claims.Try(t.Context(), unknown("a2"), Claim{By: "a", Withdrawn: codec.Stopped}, time.Hour)
		check(r.t, err)
		claim, err = NewClaims(r.buses["x"]).Try(t.Context(), r.job("a2"), Claim{By: "x"}, time.Hour)
		check(r.t, err)
		r.expect(string(claim.Withdrawn), string(codec.Stopped))
	})
}

func TestSharedMessageOfANewerVersionStaysInTheQueue(t *testing.T) {
	r := newOrderRig(t, "shared")
	_, err := r.buses["a"].Store(t.Context(), bus.Write{
		Subject: subjects.Queued(testPool, "a", "key"), Header: nats.Header{subjects.JobsHeader: {jobIDs.Next()}},
		Body: marshal.Pack(sharedBody{Version: sharedVersion + 1, Bodies: [][]byte{{1}}}),
	})
	check(t, err)
	r.queue("a1")
	r.expect(r.take("x", 1, 1), "a1")
	check(t, proc.Until(t.Context(), func() bool { return len(r.stored()) < 2 }))
	r.expect(fmt.Sprint(r.stored()), "[1]")
}

// Two runners take at their own pace, and put some jobs back, while the owner stops others.
func TestEachSharedJobHasOneWinner(t *testing.T) {
	const seed, jobs = 1, 300
	r := newOrderRig(t, "shared")
	r.submitTogether(r.newEntries(jobs))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var mu sync.Mutex
	var winners []string
	win := func(name string) {
		mu.Lock()
		defer mu.Unlock()
		if winners = append(winners, name); len(winners) == jobs {
			cancel()
		}
	}
	var all sync.WaitGroup
	for i, runner := range []string{"x", "y"} {
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		all.Go(func() {
			for ctx.Err() == nil {
				taken, _ := r.queues[runner].Take(ctx, 1+random.IntN(40))
				for _, m := range taken {
					if random.IntN(10) == 0 {
						m.PutBack(t.Context(), 0)
						continue
					}
					all.Go(func() {
						name, won := r.claim(runner, m)
						if won {
							win(name)
						}
						if won || m.IsDone(t.Context()) {
							check(t, m.Done(t.Context()))
						} else {
							m.PutBack(t.Context(), 0)
						}
					})
				}
			}
		})
	}
	claims := NewClaims(r.buses["a"])
	for _, n := range rand.New(rand.NewPCG(seed, 2)).Perm(jobs)[:jobs/5] {
		name := fmt.Sprint("a", n+1)
		first, err := claims.Try(t.Context(), r.job(name), Claim{By: "a", Withdrawn: codec.Stopped}, time.Hour)
		check(t, err)
		if !first.Found {
			win(name)
		}
	}
	all.Wait()
	slices.Sort(winners)
	if len(winners) != jobs || len(slices.Compact(slices.Clone(winners))) != jobs {
		t.Fatalf("%d of %d were won: %s", len(winners), jobs, strings.Join(winners, " "))
	}
}

func FuzzSharedMessage(f *testing.F) {
	header, body := packShared([]Entry{newEntry(newJob(), protocol.PoolParams{}), newEntry(newJob(), protocol.PoolParams{})})
	f.Add(header.Get(subjects.JobsHeader), body)
	f.Add("job_aaaaaaaaaaaa1 job_aaaaaaaaaaaa99 a.b *", body)
	f.Fuzz(func(t *testing.T, listed string, body []byte) {
		m := &bus.Stored{Ref: bus.Ref{Subject: subjects.Queued(testPool, owner, "key")}, Header: nats.Header{subjects.JobsHeader: {listed}}, Data: body}
		e, err := new(Queue).newEnvelope(subjects.QueuedStream, m)
		if err != nil {
			return
		}
		for _, job := range e.jobs {
			if len(e.bodies) != len(e.jobs) || job.claimKey() != e.jobs[0].claimKey() || strings.ContainsAny(job.claimKey(), ".*> ") {
				t.Fatalf("%d bodies for %v", len(e.bodies), e.jobs)
			}
		}
	})
}
