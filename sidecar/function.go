package sidecar

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Func is the body of a job that runs in this process. Its context ends when
// the job is stopped or times out. An error fails the job with exit code 1, and
// a panic with 2; either is added to its output.
type Func func(ctx context.Context, task *Task) error

// Task is what a Func has in place of a process's files and variables.
type Task struct {
	ID     string // the job's, which also names its own session
	Parent string // its owner
	Stdin  io.Reader
	Output io.Writer
	// Artifacts and History are $JOBCAR_ARTIFACTS and $JOBCAR_HISTORY.
	Artifacts, History string

	sidecar *Sidecar
}

// Go starts a function as a background job of the session, with the same
// delivery as a process. If this process ends first, the job is lost. It does
// not count towards max_jobs. Command is only shown, and may be left out.
func (s *Sidecar) Go(ctx context.Context, p codec.StartParams, f Func) (*codec.Job, error) {
	return s.startFunction(ctx, s.sessions.Root(), p, f)
}

func (s *Sidecar) startFunction(ctx context.Context, owner *session.Session, p codec.StartParams, f Func) (*codec.Job, error) {
	p.Command = cmp.Or(p.Command, "(a Go function)")
	p.Type = cmp.Or(p.Type, "task")
	p.Background = true
	if err := protocol.Complete(&p); err != nil {
		return nil, err
	}
	if p.On != "" || p.Pool != "" || p.WorkingDir != "" || len(p.Args)+len(p.Variables()) > 0 || p.PTY || p.Stdin {
		return nil, codec.InvalidArgument.Errorf("on, pool, working_dir, args, env, secret, pty and stdin mean nothing to a function")
	}
	id := s.sessions.NewID(ids.JobPrefix, owner.Name, delivery.Assignee{})
	req := control.Request{From: owner.Requester(), Source: control.FromProgram}
	req.StartParams = p
	req.JobID = id
	req.Epoch = owner.Inbox.Epoch()
	req.Function = func(ctx context.Context, output io.Writer) error {
		files := s.dir.Job(id)
		return f(ctx, &Task{
			ID:        id,
			Parent:    owner.Name,
			Stdin:     strings.NewReader(p.StdinFile),
			Output:    output,
			Artifacts: files.Scratch(home.ArtifactsDir),
			History:   files.Scratch(home.HistoryFile),
			sidecar:   s,
		})
	}
	rec, err := s.starter.Start(ctx, req)
	if err != nil {
		return nil, err
	}
	return new(req.From.View(rec)), nil
}

// SetResult makes v, as JSON, the job's structured output.
func (t *Task) SetResult(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return os.WriteFile(t.sidecar.dir.Job(t.ID).Scratch(home.ResultFile), data, 0o600)
}

// Client returns a client of the job's own session, which the caller closes.
// What it starts reports to this job.
func (t *Task) Client(ctx context.Context) (*client.Client, error) {
	return t.sidecar.clientOf(ctx, t.ID)
}

// Go is Sidecar.Go in the job's own session.
func (t *Task) Go(ctx context.Context, p codec.StartParams, f Func) (*codec.Job, error) {
	own, err := t.sidecar.manager.Open(t.ID)
	if err != nil {
		return nil, err
	}
	return t.sidecar.startFunction(ctx, own, p, f)
}
