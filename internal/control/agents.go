package control

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/settings"
)

// RouteAgent completes the start of a coding agent. One that resumes a conversation is
// directed to the earlier job's runner, which alone has the agent's record of it.
func (s *Starter) RouteAgent(req *Request) error {
	if !req.IsForAgent() {
		return nil
	}
	const maxDescriptionChars = 80
	req.Type = "task"
	req.Description = cmp.Or(req.Description, screen.Head(screen.Line(req.Prompt), maxDescriptionChars))
	if req.Resume == "" {
		return nil
	}
	if req.Source == FromPool {
		return codec.InvalidArgument.Errorf("resume does not go through a pool; send it to the earlier job's runner")
	}
	earlier, err := s.findResumed(req)
	if err != nil {
		return err
	}
	switch {
	case req.Agent != "" && req.Agent != earlier.Agent.Name:
		return codec.InvalidArgument.Errorf("%s was run by the agent %s, not %s", earlier.ID, earlier.Agent.Name, req.Agent)
	case (req.On != "" && req.On != earlier.Runner) || (req.Pool != "" && req.Pool != earlier.Pool):
		return codec.InvalidArgument.Errorf("resume continues on %s, where %s ran; leave out on and pool", earlier.Runner, earlier.ID)
	case earlier.Runner != s.name && len(req.Caller.Confinement()) > 0:
		return codec.PermissionDenied.Errorf("%s ran on %s, where the caller's sandbox cannot confine it", earlier.ID, earlier.Runner)
	}
	req.Resume = earlier.ID
	req.Agent = earlier.Agent.Name
	req.On = earlier.Runner
	req.Pool = ""
	req.QueueTimeoutMS = 0
	return nil
}

// findResumed returns the ended job that a start resumes, by its id or its agent id.
func (s *Starter) findResumed(req *Request) (job.Record, error) {
	rec, named := s.cfg.Table.ByAgentID(req.From.Owner, req.From.Epochs(), req.Resume)
	if !named {
		rec, _ = s.cfg.Table.Get(req.Resume)
	}
	known := rec.IsJob() && rec.Owner == req.From.Owner
	switch {
	case !known && req.From.Session == nil:
		return rec, ErrCannotResume(s.name, req.Resume)
	case !known:
		return rec, job.NotFound(req.Resume)
	case !req.From.IsCurrent(rec):
		return rec, codec.PermissionDenied.Errorf("%s belongs to another conversation; `jobcar adopt %[1]s` brings it into this one", rec.ID)
	case rec.Agent == nil || rec.Runner == "":
		return rec, codec.InvalidArgument.Errorf("%s ran no agent, so it has no conversation to resume", rec.ID)
	case !rec.Ended():
		return rec, job.ErrHasConversation(rec.ID)
	}
	return rec, nil
}

// ErrCannotResume is a runner's error for a job that it does not have, as after its home was lost.
func ErrCannotResume(runner, id string) error {
	return codec.Unavailable.Errorf("%s no longer has %.64q, so its conversation cannot be resumed", runner, id)
}

// resumeHere sets the directory of a job that resumes another, and returns the agent's id
// for their conversation.
func (s *Starter) resumeHere(rec *job.Record) (session string, err error) {
	earlier, err := s.cfg.Table.Get(rec.Agent.Resumes)
	if err != nil {
		return "", err
	}
	result, err := s.cfg.Table.Result(earlier.ID)
	if err != nil {
		return "", err
	}
	if result.AgentSession == "" {
		return "", codec.InvalidArgument.Errorf("%s ended before its agent had begun a conversation; start a new one", earlier.ID)
	}
	if rec.Worktree && !earlier.Worktree {
		return "", codec.InvalidArgument.Errorf("%s had no worktree, and resume continues in its directory; leave out worktree", earlier.ID)
	}
	if earlier.Worktree && rec.Confined() && !earlier.Confined() {
		return "", codec.PermissionDenied.Errorf("%s ran in a worktree outside the sandbox, which may have files that the sandbox hides", earlier.ID)
	}
	rec.Dir = earlier.Dir
	rec.Worktree = earlier.Worktree
	rec.Agent.DirOf = cmp.Or(earlier.Agent.DirOf, earlier.ID)
	rec.Agent.FirstPool = cmp.Or(earlier.Agent.FirstPool, earlier.Pool)
	if err := s.cfg.Runner.CheckConversationFree(rec); err != nil {
		return "", err
	}
	if err := settings.CheckDir("its directory", rec.Dir); err != nil {
		return "", codec.Unavailable.Errorf("%s cannot be resumed: %v", earlier.ID, err)
	}
	return result.AgentSession, nil
}

// shareDir keeps a directory that was made for an earlier job from being removed with that job.
func (s *Starter) shareDir(rec *job.Record) error {
	first := s.cfg.Uploads.Dir.Job(rec.Agent.DirOf)
	if !strings.HasPrefix(rec.Dir, first.Scratch(home.KeptWorkDir)) {
		return nil
	}
	if err := home.MakeDir(first.Scratch(home.ResumersDir)); err != nil {
		return err
	}
	return home.WriteFile(filepath.Join(first.Scratch(home.ResumersDir), rec.ID), nil)
}

// agentTask fills in the record of a coding agent that is to run here, and returns its
// driver's task. env is the job's environment.
func (s *Starter) agentTask(req *Request, rec *job.Record, env, session string) ([]byte, error) {
	limits := s.cfg.Settings
	definition, err := agent.Find(req.Agent, limits.Agent)
	if err != nil {
		return nil, err
	}
	rec.Command = definition.Script()
	if permit := codec.LowerPermit(rec.Agent.Permit, limits.MaxPermit); permit != rec.Agent.Permit {
		rec.Agent.Requested = rec.Agent.Permit
		rec.Agent.Permit = permit
	}
	switch {
	case !rec.Enclosed() && definition.Missing(lookUp(strings.Split(env, "\x00"), "PATH")): // a sandbox or wrapper may have other programs
		return nil, codec.NotFound.Errorf("the agent %s is not on the PATH of %s; %s", req.Agent, s.name, definition.InstallHint())
	case definition.NeverAsks && limits.MaxPermit != codec.PermitAll:
		return nil, codec.PermissionDenied.Errorf("the agent %s cannot ask for permission, so it needs --permit all, and the max_permit of %s is %s", req.Agent, s.name, limits.MaxPermit)
	case definition.NeverAsks && rec.Agent.Permit != codec.PermitAll:
		return nil, codec.PermissionDenied.Errorf("the agent %s cannot ask for permission, so it runs only with --permit all", req.Agent)
	}
	return agent.Task{
		Name: req.Agent, Definition: definition, Session: session,
		Prompt: req.Prompt, Schema: string(req.Schema), Permit: rec.Agent.Permit,
		StartTimeout: limits.AgentStartTimeout, AskTimeout: limits.AskTimeout, StopGrace: limits.StopGrace,
		MaxOutput: int64(limits.MaxAgentOutput), MaxTranscript: int64(limits.MaxTranscript),
		MaxRequests: int64(limits.MaxAgentRequests), MaxRefusals: limits.MaxRefusals,
		MaxMessage: int(limits.MaxMessage), MaxDepth: limits.MaxDepth,
	}.Pack(), nil
}
