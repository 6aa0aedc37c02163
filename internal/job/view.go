package job

import (
	"cmp"
	"fmt"

	"al.essio.dev/pkg/shellescape"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// Argv returns the command as executed.
func (r *Record) Argv() []string {
	if r.Remote || r.Kind() == KindFunction || r.ForWorker {
		return append([]string{}, r.RemoteArgv...)
	}
	return argv(r.Shell, r.Command, r.Args)
}

func argv(shell, command string, args []string) []string {
	return []string{shell, "-c", Script(command, args)}
}

// View returns the job as callers see it.
func (r *Record) View() codec.Job {
	view := codec.Job{
		ID:          r.ID,
		Kind:        codec.JobKind,
		Type:        r.Type,
		AgentID:     protocol.OrNil(r.AgentID),
		Status:      r.Status,
		Description: r.Description,
		Background:  r.Background,
		Command:     r.Command,
		CommandArgv: r.Argv(),
		WorkingDir:  r.Dir,
		User:        r.User,
		PTY:         r.PTY,
		Sandboxed:   r.Confined(),
		Agent:       codec.OrZero(r.Agent).Name,
		Permit:      codec.OrZero(r.Agent).Permit,
		PID:         protocol.OrNil(r.Process.PID),
		PGID:        protocol.OrNil(r.Process.PID),
		StartedAt:   protocol.OrNil(r.StartedAt),
		Seq:         protocol.OrNil(r.Seq),
		Runner:      protocol.OrNil(r.Runner),
		Epoch:       r.LatestEpoch(),
		Pool:        r.Pool,
		Group:       r.Group,
		Traceparent: r.Traceparent,
		Priority:    r.Priority,
		After:       r.After,
		Attempts:    r.Attempt,
		MaxAttempts: r.MaxAttempts,
		LateResult:  r.LateResult,
	}
	view.CommandLine = shellescape.QuoteCommand(view.CommandArgv)
	if !r.Ownerless {
		view.SessionID = new(subjects.Name(r.Owner))
	}
	if d := r.Daemon; d != nil {
		view.Kind = codec.DaemonKind
		view.Detail = protocol.OrNil(d.Detail)
		view.DaemonReady = new(d.Ready)
		view.DaemonRestarts = new(d.Restarts)
		view.DaemonPort = protocol.OrNil(d.Port)
		view.DaemonURL = protocol.OrNil(d.URL)
	}
	if r.Waiting {
		r.showWaiting(&view)
	}
	if o := r.Outcome; o != nil {
		view.FinishedAt = new(r.FinishedAt)
		view.DurationMS = new(r.durationMS())
		view.Cause = new(o.Cause)
		view.ExitCode = o.ExitCode
		view.Signal = protocol.OrNil(o.Signal)
		view.Detail = protocol.OrNil(o.Detail)
	}
	return view
}

// Result returns what is delivered to the owner. The record must have ended.
func (r *Record) Result(text Text) codec.Result {
	status := r.Status
	outcome := codec.OrZero(r.Outcome)
	switch r.Kind() {
	case KindMessage:
		outcome = MessageOutcome()
		status = outcome.Status()
	case KindNotice:
		if !r.Notice.DaemonEvent.Exit() {
			status = codec.Running
		}
	case KindEvent:
		status = codec.Running
	case KindProcess, KindFunction, KindLeased, KindDaemon:
	}
	return codec.Result{
		JobID:        r.ID,
		Type:         r.Type,
		AgentID:      protocol.OrNil(r.AgentID),
		Sender:       r.Sender,
		Event:        r.Event,
		DaemonNotice: codec.OrZero(r.Notice),
		Moved:        r.Moved && r.AgentID != "",
		Label:        r.Description,
		Group:        r.Group,
		Epoch:        r.Epoch,
		Runner:       r.Runner,
		Pool:         r.Pool,
		Traceparent:  r.Traceparent,
		Attempts:     r.Attempt,
		Status:       status,
		Cause:        outcome.Cause,
		ExitCode:     outcome.ExitCode,
		Signal:       protocol.OrNil(outcome.Signal),
		Detail:       protocol.OrNil(outcome.Detail),
		DurationMS:   r.durationMS(),
		FinishedAt:   r.FinishedAt,
		Result:       text.Result,
		OutputTail:   text.Tail,
		Structured:   text.Structured,
		Images:       append([]codec.Image{}, text.Images...),
		Patch:        text.Patch,
		Files:        append([]codec.File{}, text.Files...),
		FilesURI:     text.FilesURI,
		FileCount:    text.FileCount,
		Omitted:      text.Omitted,
		Stored:       text.Stored,
		Launch:       r.launch(),
		AgentReport:  codec.OrZero(text.Agent),
	}
}

// launch returns nil unless the record is a runner's, of a command from a pool.
func (r *Record) launch() *codec.Launch {
	if r.Pool == "" || r.Remote || r.ForWorker || r.Kind() != KindProcess {
		return nil
	}
	return &codec.Launch{Seq: r.Seq, PID: r.Process.PID, Shell: r.Shell, WorkingDir: r.Dir, User: r.User}
}

// CopyFromResult is the reverse of Result, for one that has come from another sidecar.
func (r *Record) CopyFromResult(result codec.Result) {
	r.Type = result.Type
	r.Agent = cmp.Or(r.Agent, newAgent(result.Agent, "", ""))
	r.AgentID = codec.OrZero(result.AgentID)
	r.Sender = result.Sender
	r.Event = result.Event
	r.Notice = protocol.OrNil(result.DaemonNotice)
	r.Moved = result.Moved
	r.Description = result.Label
	r.Epoch = result.Epoch
	r.Pool = result.Pool
	r.Group = result.Group
	r.Traceparent = result.Traceparent
	r.Shipped = codec.OrZero(result.Stored).Body
	r.Attempt = result.Attempts
	r.Sending = false
	if l := result.Launch; l != nil && r.Command != "" { // after a move it has none, and the runner is asked
		r.Seq = l.Seq
		r.Process.PID = l.PID
		r.RemoteArgv = argv(l.Shell, r.Command, r.Args)
		r.Dir = l.WorkingDir
		r.User = l.User
	}
	r.StartedAt = result.FinishedAt - result.DurationMS
	r.End(codec.Outcome{Cause: result.Cause, ExitCode: result.ExitCode, Signal: codec.OrZero(result.Signal), Detail: codec.OrZero(result.Detail)}, result.FinishedAt)
}

func (r *Record) durationMS() int64 {
	if r.StartedAt == 0 {
		return 0
	}
	return max(0, r.FinishedAt-r.StartedAt)
}

// Steps returns the record's history up to its end, for `jobcar why`.
func (r *Record) Steps() []codec.Step {
	switch r.Kind() {
	case KindMessage:
		return []codec.Step{{At: r.FinishedAt, Event: "sent", Detail: fmt.Sprintf("by %s, to %s in epoch %d", r.Sender.From, r.Owner, r.Epoch)}}
	case KindNotice:
		return []codec.Step{{At: r.FinishedAt, Event: string(r.Notice.DaemonEvent), Detail: fmt.Sprintf("daemon %s, on %s", r.Notice.DaemonID, r.Runner)}}
	case KindEvent:
		return []codec.Step{{At: r.FinishedAt, Event: string(r.Event.Kind), Detail: fmt.Sprintf("of %s, on %s", r.Event.JobID, r.Runner)}}
	case KindProcess, KindFunction, KindLeased, KindDaemon:
	}
	steps := r.earlierSteps()
	if r.Waiting {
		return append(steps, r.waitingStep())
	}
	if r.Pool != "" && (r.Remote || r.QueueTimeoutMS != 0) {
		steps = append(steps, codec.Step{At: r.AcceptedAt, Event: "queued", Detail: "in pool " + r.Pool})
	} else if r.Status == codec.Queued || r.WasQueued {
		steps = append(steps, codec.Step{At: r.AcceptedAt, Event: "queued", Detail: "on " + r.Runner})
	}
	if r.StartedAt != 0 {
		steps = append(steps, codec.Step{At: r.StartedAt, Event: "started", Detail: fmt.Sprintf("on %s, for %s in epoch %d", r.Runner, r.Owner, r.Epoch)})
	}
	if r.Outcome != nil {
		steps = append(steps, codec.Step{At: r.FinishedAt, Event: "ended", Detail: fmt.Sprintf("%s (%s)", r.Status, r.Outcome.Cause)})
	}
	return steps
}
