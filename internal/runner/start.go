package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// Inherited is what a job's process has from its caller.
type Inherited struct {
	Env   string              // NAME=value, separated by NUL
	State *codec.ProcessState // nil for the keeper's own
}

// Input is what a job is given besides its record. None of it is kept past its end.
type Input struct {
	Inherited
	Stdin, Schema string
	Function      Function // in place of a process
}

// Start accepts a job, and returns its record once it is running or queued.
// If a job has one of its keys, Start returns that one and runs nothing.
func (r *Runner) Start(ctx context.Context, rec store.Record, in Input) (store.Record, error) {
	fault.At(fault.StartReceived)
	if err := r.MakeRoomFor(ctx, int64(len(in.Stdin))); err != nil {
		return rec, err
	}
	rec.HasStdin = in.Stdin != "" && in.Function == nil
	rec.HasSchema = in.Schema != ""
	rec.Function = in.Function != nil
	step, err := r.enter(ctx, &rec, in)
	if _, unknown := r.store.Get(rec.ID); unknown != nil {
		_ = artifact.Clear(r.dir.Job(rec.ID)) // or else a later sweep does
	}
	switch {
	case err != nil:
		return rec, err
	case step.repeat:
		known, _, err := r.Known(ctx, rec.Keys)
		return known, err
	case rec.Function:
		r.call(rec, in.Function)
	case step.link == nil:
		return rec, r.store.Sync()
	default:
		r.launch(step.link, []store.Record{rec}, []Inherited{in.Inherited})
		// The answer is the same however quickly the job ends.
		if r.await(ctx, step.job.started) == nil && step.job.asStarted != nil {
			return *step.job.asStarted, nil
		}
	}
	return r.started(ctx, rec.ID)
}

// enter puts on disk what the job will need, and then has it admitted.
func (r *Runner) enter(ctx context.Context, rec *store.Record, in Input) (step admission, err error) {
	save := func(needed bool, kind string, data []byte) {
		if needed && err == nil {
			if err = home.WriteFile(r.dir.Job(rec.ID).Scratch(kind), data); err != nil {
				err = fmt.Errorf("cannot record the job: %w", err)
			}
		}
	}
	save(rec.HasStdin, home.StdinFile, []byte(in.Stdin))
	save(rec.HasSchema, home.SchemaFile, []byte(in.Schema))
	if err != nil {
		return step, err
	}
	step, err = r.admit(ctx, rec, false)
	if !step.park {
		return step, err
	}
	save(true, home.WaitingFile, marshal.Pack(waiting{waitingVersion, in.Env, in.State}))
	if err != nil {
		return step, err
	}
	return r.admit(ctx, rec, true)
}

// ByKey returns the record that has one of the keys.
func (r *Runner) ByKey(keys []string) (store.Record, bool, error) { return r.store.ByKey(keys) }

// Known returns the job that has one of the keys.
func (r *Runner) Known(ctx context.Context, keys []string) (store.Record, bool, error) {
	rec, found, err := r.store.ByKey(keys)
	if !found {
		return rec, false, err
	}
	// A repeat must not be answered before the first start is on disk.
	if err := r.store.Sync(); err != nil {
		return rec, true, err
	}
	rec, err = r.started(ctx, rec.ID)
	return rec, true, err
}

func (r *Runner) started(ctx context.Context, id string) (store.Record, error) {
	r.mu.Lock()
	started := alreadyClosed
	if a := r.active[id]; a != nil {
		started = a.started
	}
	r.mu.Unlock()
	if err := r.await(ctx, started); err != nil {
		return store.Record{}, err
	}
	return r.store.Get(id)
}

// admission says what Start does next.
type admission struct {
	repeat bool // another call has just started the same request
	park   bool // it must queue, so first save its environment
	job    *active
	link   *keeper.Link // it has a slot; nil if it was queued
}

func (r *Runner) admit(ctx context.Context, rec *store.Record, parked bool) (admission, error) {
	link, err := r.lockLinked(ctx)
	if err != nil {
		return admission{}, err
	}
	defer r.mu.Unlock()
	_, repeat, err := r.store.ByKey(rec.Keys)
	mustQueue := parked || !rec.Function && rec.Daemon == nil && !r.borrows(rec.Owner) && (r.running >= r.maxRunning() || len(r.queue) > 0)
	if !repeat && err == nil && r.active[rec.ID] == nil {
		err = r.CheckAgentID(rec.Owner, rec.Epoch, rec.AgentID)
	}
	if !repeat && err == nil && rec.Daemon != nil {
		err = r.checkDaemons()
	}
	switch {
	case repeat || err != nil:
		return admission{repeat: repeat}, err
	case r.refusing:
		return admission{}, errLeaving
	case mustQueue && len(r.queue) >= r.cfg.Settings.MaxQueued:
		return admission{}, codec.ResourceExhausted.Errorf("%d jobs are running and %d are queued, which is the limit (max_queued)", r.running, len(r.queue))
	case mustQueue && !parked:
		return admission{park: true}, nil
	}
	p := spawning
	rec.AcceptedAt = now()
	rec.Status = codec.Running
	rec.Keeper = link.Instance
	r.takeOverNote(rec)
	if mustQueue {
		p = queued
		link = nil
		rec.Status = codec.Queued
		rec.Keeper = ""
	} else if rec.Function {
		p = inProcess
		rec.Keeper = ""
		rec.StartedAt = now()
	} else if rec.Daemon != nil {
		rec.Status = codec.PortDetecting
	}
	if err := r.store.Add(rec, nil); err != nil {
		return admission{}, fmt.Errorf("cannot record the job: %w", err)
	}
	job := r.track(rec, p)
	if mustQueue {
		r.cfg.Changed(*rec)
		r.toPump.Notify()
	}
	return admission{job: job, link: link}, nil
}

// Background notes that a job's caller no longer waits for it.
func (r *Runner) Background(id string) (store.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec, err := r.store.Update(id, nil, func(rec *store.Record) bool {
		rec.Background = true
		return true
	})
	r.toSync.Notify()
	if err == nil && !rec.Remote && !rec.Status.Ended() {
		r.cfg.Changed(rec)
	}
	return rec, err
}

// CheckAgentID refuses an agent id that the owner has already used in the epoch.
func (r *Runner) CheckAgentID(owner string, epoch uint64, agentID string) error {
	if agentID == "" {
		return nil
	}
	other, taken, err := r.store.ByKey([]string{store.AgentKey(owner, epoch, agentID)})
	if taken {
		return codec.InvalidArgument.Errorf("agent_id %s already names %s in this conversation", agentID, other.ID)
	}
	return err
}

// lockLinked takes the lock at a time when there is a keeper.
func (r *Runner) lockLinked(ctx context.Context) (*keeper.Link, error) {
	for {
		r.mu.Lock()
		if r.link != nil {
			return r.link, nil
		}
		linked := r.linked
		r.mu.Unlock()
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := r.await(ctx, linked)
		cancel()
		if err != nil {
			return nil, codec.Unavailable.Errorf("there is no keeper to run jobs; see %s", r.dir.Keeper().Path("log"))
		}
	}
}

// launch makes the starts durable, and only then has the keeper spawn them.
func (r *Runner) launch(link *keeper.Link, recs []store.Record, inherited []Inherited) {
	err := r.store.Sync()
	fault.At(fault.StartRecorded)
	for i, rec := range recs {
		if err != nil {
			r.fail(rec.ID, codec.SpawnFailed, "its start could not be recorded: "+err.Error())
			continue
		}
		var stdin string
		if rec.HasStdin {
			stdin = r.dir.Job(rec.ID).Scratch(home.StdinFile)
		}
		artifact.MakeFolder(r.Files(rec))
		shell := newShellRun(&rec)
		variables := r.fileVariables(rec)
		shell.addVariables(variables, inherited[i].State)
		link.Spawn(keeper.Spawn{
			ID: rec.ID, Stdin: stdin, Argv: shell.argv, Env: withVariables(inherited[i].Env, variables), State: inherited[i].State, Confined: len(rec.Sandbox) > 0,
			Dir: rec.Dir, MaxDuration: protocol.Millis(rec.MaxDurationMS),
			MaxOutput: int64(r.cfg.Settings.MaxOutput), Grace: r.cfg.Settings.StopGrace, PTY: rec.PTY, OpenStdin: rec.OpenStdin, Daemon: daemonStart(rec.Daemon),
		})
		fault.At(fault.SpawnSent)
	}
}
