package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/jobcar/jobcar/codec"
)

var briefly = Load{For: 120 * time.Millisecond, Lead: 1}

func commands(ctx context.Context, b *bench) error {
	trivial := filepath.Join(b.dir, "trivial")
	if err := build(trivial, ".", "./trivial"); err != nil {
		return err
	}
	r := b.newRig()
	defer r.close()
	hooked := b.newRig()
	defer hooked.close()
	hook, err := hooked.emptyHook(ctx)
	if err != nil {
		return err
	}
	starts, err := compare(ctx, *rounds, briefly,
		doing("a trivial Go program", spawn(trivial)),
		doing(versionCall, r.spawn("version")),
		doing("a hook with an empty inbox", hook),
	)
	if err != nil {
		return err
	}
	printTimes("a program's start", starts)
	b.atMost(8, "a hook with an empty inbox, ms, against a trivial Go program", starts[2].p50(), starts[0].p50())
	return cmp.Or(b.timeCalls(ctx, "", func(*rig) error { return nil }), firstCommand(ctx, b, r), absentRunner(ctx, r))
}

const versionCall = "`jobcar version`"

// timeCalls compares single calls with the binary's own start. Join puts each rig on its bus.
func (b *bench) timeCalls(ctx context.Context, where string, join func(*rig) error) error {
	r := b.newRig()
	busy := b.newRig()
	hooked := b.newRig() // the first one's inbox stays empty
	for _, each := range []*rig{r, busy, hooked} {
		defer each.close()
		if err := join(each); err != nil {
			return err
		}
	}
	var job codec.Job
	if err := r.decode(&job, "start", command, "do nothing"); err != nil {
		return err
	}
	hook, err := hooked.emptyHook(ctx)
	if err != nil {
		return err
	}
	results, err := compare(ctx, *rounds, briefly,
		doing(versionCall, r.spawn("version")),
		doing("`inbox`, empty", r.spawn("inbox")),
		doing("`hook claude`, empty inbox", hook),
		doing("`get`", r.spawn("get", job.ID)),
		doing("`list`", r.spawn("list")),
		doing("`start --background`", busy.spawn("start", "--background=true", command, "do nothing")),
	)
	if err != nil {
		return err
	}
	printTimes(where+"one call", results)
	for _, call := range results[1:] {
		b.atMost(1.5, where+call.name+", ms, against "+versionCall, call.p50(), results[0].p50())
	}
	return nil
}

func firstCommand(ctx context.Context, b *bench, warm *rig) error {
	fresh := b.newRig()
	stopped := b.newRig()
	defer func() { fresh.close() }()
	defer stopped.close()
	if err := cmp.Or(warm.cliJob(ctx), stopped.cliJob(ctx)); err != nil {
		return err
	}
	renew := func(context.Context) error {
		fresh.close()
		fresh = b.newRig()
		return nil
	}
	results, err := compare(ctx, 2**rounds, Load{},
		doing("warm", warm.spawn("inbox")),
		doing("in a new home", func(ctx context.Context) error { return fresh.spawn("inbox")(ctx) }).after(renew),
		doing("after `down`", stopped.spawn("inbox")).after(stopped.down),
	)
	if err != nil {
		return err
	}
	printTimes("a first `inbox`", results)
	for _, cold := range results[1:] {
		b.atMost(15, "the first command "+cold.name+", ms, against a warm one", cold.p50(), results[0].p50())
	}
	return nil
}

// absentRunner times the refusal of a job for a runner that is not there, while
// a subscriber keeps NATS from saying so.
func absentRunner(ctx context.Context, r *rig) error {
	c, err := r.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	conn, err := r.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	var rows [][]string
	for _, watched := range []string{"jobcar.>", ">"} {
		if _, err := conn.SubscribeSync(watched); err != nil || conn.Flush() != nil {
			return cmp.Or(err, conn.LastError())
		}
		began := time.Now()
		if _, err := c.Start(ctx, codec.StartParams{Command: command, Description: "do nothing", On: "nobody"}); !codec.Unavailable.Is(err) {
			return fmt.Errorf("a start on nobody gave: %w", err)
		}
		rows = append(rows, []string{"with a subscriber on `" + watched + "`", figure(millis(time.Since(began)))})
	}
	table([]string{"`start --on` a runner that is not there", "ms"}, rows)
	return nil
}
