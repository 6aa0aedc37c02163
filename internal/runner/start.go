package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/procstate"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/retention"
)

// Inherited is what a job's process has from its caller.
type Inherited struct {
	Env   string                 // NAME=value, separated by NUL
	State *protocol.ProcessState // nil for the keeper's own
	// Secrets are the values in Env that are masked.
	Secrets []string
}

// Input is what a job is given besides its record. None of it is kept past its end.
type Input struct {
	Inherited
	Stdin, Schema string
	AgentTask     []byte   // for a coding agent
	Function      Function // in place of a process
}

// Start accepts a job, and returns its record once it is running or queued. If
// another job has one of its keys, Start returns that one and runs nothing.
func (r *Runner) Start(ctx context.Context, rec job.Record, in Input) (job.Record, error) {
	fault.At(fault.StartReceived)
	if err := r.cfg.Disk.Reserve(retention.ForGroup(ctx, rec.Group), int64(len(in.Stdin))); err != nil {
		return rec, err
	}
	rec.Function = in.Function != nil
	rec.HasStdin = in.Stdin != "" && !rec.Function
	rec.HasSchema = in.Schema != ""
	admitted, err := r.saveAndAdmit(ctx, rec, in)
	if _, lookupErr := r.table.Get(rec.ID); lookupErr != nil {
		_ = artifact.Clear(r.dir.Job(rec.ID)) // or else a later sweep does
	}
	switch {
	case err != nil:
		return rec, err
	case admitted.repeat:
		known, _, err := r.FindStarted(ctx, rec.Keys)
		return known, err
	case rec.Function:
		r.callFunction(admitted.run, admitted.rec, in.Function)
	case rec.Lease != nil:
		return admitted.rec, r.table.Sync()
	case admitted.rec.Status == codec.Queued:
		if err := r.table.Sync(); err != nil || admitted.noSlot {
			return admitted.rec, err
		}
		return r.awaitPrepared(ctx, rec.ID)
	default:
		r.launch(admitted.link, launchOrder{rec: admitted.rec, inherited: in.Inherited})
		// The answer is the same however quickly the job ends.
		if r.await(ctx, admitted.run.started) == nil && admitted.run.asStarted != nil {
			return *admitted.run.asStarted, nil
		}
	}
	return r.awaitStarted(ctx, rec.ID)
}

// FindStarted returns the job that has one of the keys. It waits until that job's
// start is on disk and under way, since until then a crash would undo it.
func (r *Runner) FindStarted(ctx context.Context, keys []string) (job.Record, bool, error) {
	rec, found, err := r.table.ByKey(keys)
	if !found {
		return rec, false, err
	}
	if err := r.table.Sync(); err != nil {
		return rec, true, err
	}
	rec, err = r.awaitStarted(ctx, rec.ID)
	return rec, true, err
}

func (r *Runner) awaitStarted(ctx context.Context, id string) (job.Record, error) {
	r.mu.Lock()
	a := r.runs[id]
	r.mu.Unlock()
	if a != nil {
		if err := r.await(ctx, a.started); err != nil {
			return job.Record{}, err
		}
	}
	return r.table.Get(id)
}

// admission is a job that has been admitted, or the news that it is a repeat.
type admission struct {
	repeat bool // another call has just started the same request
	noSlot bool // it has to wait for other jobs
	rec    job.Record
	run    *run
	link   *keeper.Link
}

// errMustQueue is admit's answer for a job whose environment has to be saved first.
var errMustQueue = errors.New("the job has to wait for a slot")

// saveAndAdmit writes the files that the job will need, and then admits it.
func (r *Runner) saveAndAdmit(ctx context.Context, rec job.Record, in Input) (admission, error) {
	save := func(kind string, data []byte) error {
		if err := home.WriteFile(r.dir.Job(rec.ID).Scratch(kind), data); err != nil {
			return fmt.Errorf("cannot record the job: %w", err)
		}
		return nil
	}
	if rec.HasStdin {
		if err := save(home.StdinFile, []byte(in.Stdin)); err != nil {
			return admission{}, err
		}
	}
	if rec.HasSchema {
		if err := save(home.SchemaFile, []byte(in.Schema)); err != nil {
			return admission{}, err
		}
	}
	if rec.Agent != nil {
		if err := save(home.AgentTaskFile, in.AgentTask); err != nil {
			return admission{}, err
		}
	}
	admitted, err := r.admit(ctx, rec, false)
	if !errors.Is(err, errMustQueue) {
		return admitted, err
	}
	// Writing the file is a sync, so it is done between two attempts, without the lock.
	if err := save(home.QueuedFile, packInherited(in.Inherited)); err != nil {
		return admission{}, err
	}
	return r.admit(ctx, rec, true)
}

// admit checks the limits, and stores the job as started or, if toQueue is set, as queued.
func (r *Runner) admit(ctx context.Context, rec job.Record, toQueue bool) (admission, error) {
	link, err := r.lockWithKeeper(ctx)
	if err != nil {
		return admission{}, err
	}
	defer r.mu.Unlock()
	// A repeat is answered even when a limit has been reached.
	if _, repeat, err := r.table.ByKey(rec.Keys); repeat || err != nil {
		return admission{repeat: repeat}, err
	}
	if err := r.CheckConversationFree(&rec); err != nil {
		return admission{}, err
	}
	if err := checkMasking(link, &rec); err != nil {
		return admission{}, err
	}
	if err := checkWatch(link, &rec); err != nil {
		return admission{}, err
	}
	if rec.IsDaemon() {
		if err := r.slots.checkDaemonLimit(); err != nil {
			return admission{}, err
		}
	}
	noSlot := rec.Kind() == job.KindProcess && r.slots.mustQueue(rec.Owner, r.runs)
	mustQueue := toQueue || noSlot || r.needsPreparing(&rec)
	switch {
	case r.refusing:
		return admission{}, errLeaving
	case mustQueue && !rec.InputUnsynced && len(r.slots.queue) >= r.cfg.Settings.MaxQueued:
		return admission{}, codec.ResourceExhausted.Errorf("%d jobs are running and %d are queued, which is the limit (max_queued)", r.slots.running, len(r.slots.queue))
	case mustQueue && !toQueue:
		return admission{}, errMustQueue
	}

	rec.AcceptedAt = job.Now()
	first := spawning
	switch {
	case mustQueue:
		first = queued
		rec.Status = codec.Queued
	case rec.Function:
		first = inProcess
		rec.Status = codec.Running
		rec.StartedAt = job.Now()
	case rec.Lease != nil:
		first = leased
		rec.Status = codec.Running
		rec.StartedAt = job.Now()
		rec.Lease.Deadline = rec.StartedAt + rec.Lease.LengthMS
	case rec.IsDaemon():
		rec.Status = codec.PortDetecting
		rec.Keeper = link.Instance
	default:
		rec.Status = codec.Running
		rec.Keeper = link.Instance
	}
	rec, repeat, err := r.table.Insert(rec)
	if repeat || err != nil {
		return admission{repeat: repeat}, err
	}
	a := r.add(&rec, first)
	if first == leased {
		r.beginLease(a, &rec)
		r.table.Announce(rec)
	}
	if mustQueue {
		r.table.Announce(rec)
		r.toDequeue.Notify()
	}
	return admission{noSlot: noSlot, rec: rec, run: a, link: link}, nil
}

// CheckCaller returns protocol.ErrNeedsSpawner if a job of this caller, which may be
// nil, would not get the caller's process state.
func (r *Runner) CheckCaller(ctx context.Context, caller *protocol.Caller) error {
	state := caller.ProcessState()
	switch {
	case state == nil:
		return nil
	case !procstate.Valid(state):
		return codec.InvalidArgument.Errorf("the caller's state is not one of this system")
	case caller.SpawnerTried:
		return nil
	}
	link, err := r.awaitKeeper(ctx)
	if err != nil {
		return err
	}
	if link.State == nil || procstate.Reaches(link.State, state) { // an older keeper has no use for a spawner
		return nil
	}
	if _, alive := r.dir.Spawner(procstate.Key(state)).Holder(); alive {
		return nil
	}
	return protocol.ErrNeedsSpawner
}
