package main

import (
	"context"
	"fmt"
	"net/rpc"
	"os"
)

// Spec says which system a driver is to open.
type Spec struct {
	Name string
	Kind string // a key of kinds
	Way  string // a variant that the kind knows
	// Flags are global flags for jobcar.
	Flags []string
	// Servers, if set, gives jobcar a fleet of that many in place of its embedded broker.
	Servers int

	Dir, Binary string
}

// opened is a system that is ready for jobs.
type opened struct {
	// one takes a job from its submission until the submitter holds its result.
	one work
	// many does so for n jobs. If nil, the system has no queue to fill, and gets inFlight at a time.
	many func(ctx context.Context, n int) error
	// group, if set, is many for jobs that are all known beforehand, and can be submitted in one call.
	group func(ctx context.Context, n int) error
	// table is set for a system that times itself.
	table func(context.Context) ([][]string, error)
	// polling, if set, is a worker that polls. Like the driver, it is suspended between turns.
	polling *os.Process
	// close, which may be nil, runs before the reaper ends whatever is left.
	close func()
}

// Driver serves the benchmark's calls from inside a system's process tree.
type Driver struct {
	ctx   context.Context
	ready opened
}

func drive(ctx context.Context) {
	d := &Driver{ctx: ctx}
	server := rpc.NewServer()
	_ = server.Register(d) // or else every call fails
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	if d.ready.close != nil {
		d.ready.close()
	}
}

// Open starts the system, and runs one job through it. It returns the processes to suspend between turns, its own first.
func (d *Driver) Open(spec Spec, pids *[]int) (err error) {
	if d.ready, err = kinds[spec.Kind].open(d.ctx, spec); err == nil {
		err = d.ready.one(d.ctx)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", spec.Name, err)
	}
	*pids = []int{os.Getpid()}
	if d.ready.polling != nil {
		*pids = append(*pids, d.ready.polling.Pid)
	}
	return nil
}

// Take runs one turn.
func (d *Driver) Take(l Load, turn *Turn) (err error) {
	do := d.ready.one
	switch n := l.Burst; {
	case l.Grouped && d.ready.group != nil:
		do = func(ctx context.Context) error { return d.ready.group(ctx, n) }
	case n > 0 && d.ready.many != nil:
		do = func(ctx context.Context) error { return d.ready.many(ctx, n) }
	case n > 0:
		do = func(ctx context.Context) error { return repeat(ctx, n, d.ready.one) }
	}
	*turn, err = l.apply(d.ctx, do)
	return err
}

// Table returns the figures of a system that times itself.
func (d *Driver) Table(_ struct{}, rows *[][]string) (err error) {
	*rows, err = d.ready.table(d.ctx)
	return err
}
