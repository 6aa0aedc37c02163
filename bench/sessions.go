package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/settings"
)

// jobsPerSecond is the rate of all the sessions together, however many there are.
const jobsPerSecond = 100

// sessions measures groups of sessions, each group on one server of its own.
func sessions(ctx context.Context, b *bench) error {
	if *sessionCount == 0 {
		fmt.Println("\nLeft out: it needs -sessions 1000, some minutes, and about 12 GiB.")
		return nil
	}
	if err := b.installServer(); err != nil {
		return err
	}
	whole, err := b.compareCrowds(ctx, "sidecars, each with a keeper and real jobs", wholeSession, 10, *sessionCount)
	if err != nil {
		return err
	}
	b.atMost(2, fmt.Sprintf("p99 of %d sessions, ms, against 10", *sessionCount), whole[1].p99(), whole[0].p99())
	// Ten times as many do not fit one machine as processes. The server cannot tell the difference.
	_, err = b.compareCrowds(ctx, "inboxes in one process, each with a connection and no jobs", bareSession, 10, *sessionCount, 10**sessionCount)
	return err
}

// member opens one session of a group.
type member func(ctx context.Context, r *rig) (one work, end func(), err error)

func (b *bench) compareCrowds(ctx context.Context, title string, open member, sizes ...int) ([]*result, error) {
	var contenders []contender
	var opening, memory []string
	for _, size := range sizes {
		dir, err := os.MkdirTemp(b.dir, "")
		if err != nil {
			return nil, err
		}
		s, err := startServers(ctx, b.binary, dir, 1)
		if err != nil {
			return nil, err
		}
		defer s.close()
		rigs := make([]*rig, size)
		for i := range rigs {
			rigs[i] = newRig(b.binary, dir)
			if err == nil {
				err = s.join(rigs[i])
			}
		}
		works := make([]work, size)
		ends := make([]func(), size)
		defer each(size, func(i int) error { //nolint:errcheck,unparam // none fails
			if ends[i] != nil {
				ends[i]()
			}
			return nil
		})
		began := time.Now()
		if err == nil {
			err = each(size, func(i int) (err error) {
				if works[i], ends[i], err = open(ctx, rigs[i]); err == nil {
					err = works[i](ctx)
				}
				return err
			})
		}
		if err != nil {
			return nil, err
		}
		opening = append(opening, figure(time.Since(began).Seconds()))
		memory = append(memory, figure(mebibytes(usageOf(s.processes[0].Pid).rss)))
		contenders = append(contenders, paced(fmt.Sprint(size), works))
	}
	results, err := compare(ctx, *rounds, Load{For: 2 * time.Second}, contenders...)
	if err != nil {
		return nil, err
	}
	of := func(cells []string) func(*result) string {
		return func(r *result) string { return cells[slices.Index(results, r)] }
	}
	printResults(fmt.Sprintf("%s; %d a second in all", title, jobsPerSecond), results, p50Column, p99Column, countColumn,
		column{"s to open all", of(opening)}, column{"server RSS MiB", of(memory)})
	return results, nil
}

func each(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(4)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// paced gives the sessions a job each in turn, on time whether or not the last has ended.
func paced(name string, works []work) contender {
	next := 0
	return contender{name, func(ctx context.Context, l Load) (turn Turn, err error) {
		var mu sync.Mutex
		var running errgroup.Group
		ticks := time.NewTicker(time.Second / jobsPerSecond)
		defer ticks.Stop()
		for began := time.Now(); time.Since(began) < l.For; next++ {
			<-ticks.C
			do := works[next%len(works)]
			sent := time.Now()
			running.Go(func() error {
				err := do(ctx)
				mu.Lock()
				defer mu.Unlock()
				turn.Millis = append(turn.Millis, millis(time.Since(sent)))
				return err
			})
		}
		err = running.Wait()
		return turn, err
	}}
}

func wholeSession(ctx context.Context, r *rig) (work, func(), error) {
	c, err := r.connect(ctx)
	if err != nil {
		return nil, r.close, err
	}
	return clientJob(c, nothing), func() { c.Close(); r.close() }, nil
}

// bareSession does on the bus what a sidecar does for a job: it publishes a
// result, is offered it, and acknowledges.
func bareSession(ctx context.Context, r *rig) (work, func(), error) {
	const keep = time.Hour
	quiet := slog.New(slog.DiscardHandler)
	conn, err := bus.Connect(ctx, "", settings.Settings{Bus: settings.Bus{Server: r.flags[1], Creds: r.flags[3]}}, r.session)
	if err != nil {
		return nil, nil, err
	}
	b, err := bus.Open(ctx, conn, quiet, nil)
	if err != nil {
		return nil, conn.Close, err
	}
	jobs := noJobs{r.session}
	inbox, err := delivery.Open(ctx, delivery.Config{
		Bus: b, Session: r.session, DeadRetention: keep, Grace: func(string) time.Duration { return 0 }, Hooks: jobs, HomeState: jobs, Log: quiet,
	})
	if err != nil {
		return nil, conn.Close, err
	}
	outbox := delivery.NewOutbox(delivery.OutboxConfig{
		Bus: b, Runner: r.session, Source: noSource{jobs}, Local: func(string) *delivery.Inbox { return inbox },
		AbsentAfter: keep, DeadRetention: keep, Busy: func(int) {}, Log: quiet,
	})
	series := ids.NewSeries(ids.JobPrefix)
	turn := sync.Mutex{}
	return func(ctx context.Context) error {
		turn.Lock()
		defer turn.Unlock()
		id := series.Next()
		wait := inbox.Reserve(id, "bench", codec.OpWait.Name)
		defer wait.Close()
		outbox.Post(delivery.Item{JobID: id, Owner: r.session, Epoch: inbox.Epoch(), New: true})
		batch, err := wait.Take(ctx, inbox.Epoch(), time.Now().Add(time.Minute))
		if err == nil {
			_, err = inbox.Ack(ctx, batch.DeliveryID)
		}
		return err
	}, func() { outbox.Close(); inbox.Abandon(); b.Close(); conn.Close() }, nil
}

// noJobs and noSource replace the job store that a sidecar would have.
type (
	noJobs   struct{ session string }
	noSource struct{ noJobs }
)

func (noJobs) Arrived(codec.Result) bool { return true }
func (noJobs) Delivering()               {}
func (noJobs) Consumed(string, []string) {}
func (noJobs) Kept(string, bool)         {}
func (noSource) Published(string)        {}
func (noSource) Handed(string)           {}
func (noSource) Consumed(string) bool    { return false }

func (s noSource) Result(id string) (codec.Result, error) {
	return codec.Result{JobID: id, Runner: s.session, Status: codec.Completed, Cause: codec.Exited, ExitCode: new(0)}, nil
}

// A bare session has no home, so it knows nothing that the streams could have lost.

func (noJobs) Owed(string) ([]delivery.Item, error) { return nil, nil }
func (noJobs) WasConsumed(string) bool              { return false }
func (noJobs) Records(string) uint64                { return 0 }
func (noJobs) NoteRecords(string, uint64)           {}
func (noJobs) Damaged(string)                       {}

func (noJobs) Result(jobID string) (codec.Result, error) {
	return codec.Result{}, codec.NotFound.Errorf("there is no job %s", jobID)
}
