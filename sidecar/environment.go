package sidecar

import (
	"cmp"
	"maps"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/broker"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

func userName() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return strconv.Itoa(os.Getuid())
}

// workingDir returns the directory for a job: its working_dir, from the caller's
// directory or else from the workspace.
func (s *Sidecar) workingDir(p *codec.StartParams) (string, error) {
	dir := p.WorkingDir
	switch {
	case filepath.IsAbs(dir):
	case p.Caller != nil && p.Caller.Dir == "":
		return "", codec.InvalidArgument.Errorf("the current directory no longer exists; give an absolute working_dir")
	case p.Caller != nil:
		dir = filepath.Join(p.Caller.Dir, dir)
	default:
		own := s.home.Session(s.cfg.Session).File(home.WorkspaceDir)
		if s.cfg.Settings.Workspace == "" {
			_ = home.MakeDir(own) // synced, since a queued job needs it; the check below reports a failure
		}
		dir = filepath.Join(cmp.Or(s.cfg.Settings.Workspace, own), dir)
	}
	return dir, settings.CheckDir("working_dir", dir)
}

// ownVariables are those that a start's env cannot change.
var ownVariables = []string{
	proc.JobVariable, proc.KeeperVariable, home.SessionVariable, home.ParentVariable, home.RunnerVariable,
	artifact.ResultVariable, artifact.HistoryVariable, artifact.ArtifactsVariable,
}

// inherited returns what a job's process has from its caller.
func (s *Sidecar) inherited(rec *store.Record, p *codec.StartParams) runner.Inherited {
	state := p.Caller.ProcessState()
	if state != nil && rec.PTY { // in a terminal of its own, Ctrl-C must work
		state = new(*state)
		state.Ignored = nil
	}
	return runner.Inherited{Env: s.environment(rec, p), State: state}
}

// environment returns a job's variables, separated by NUL. The runner adds those
// that name its files.
func (s *Sidecar) environment(rec *store.Record, p *codec.StartParams) string {
	var inherited string
	if p.Caller != nil {
		inherited = p.Caller.Env
	} else {
		inherited = strings.Join(service.Inherit(service.BasicVariables, s.cfg.Settings.PassEnv), "\x00")
	}
	set := make(map[string]string, 16)
	set["PWD"] = rec.Dir
	set[home.Variable] = string(s.home)
	if rec.PTY { // whose keys input sends, whatever terminal the caller has
		set["TERM"] = "xterm-256color"
	}
	if rec.Trace != "" {
		set[ids.TraceVariable] = rec.Trace
	}
	dropped := forUnattended(rec, inherited, set)
	dropped = append(dropped, "JOBCAR_CONVERSATION", "PI_SESSION_ID") // a job is not its caller's conversation
	if len(rec.Sandbox) > 0 {
		given := maps.Clone(p.Env)
		maps.DeleteFunc(given, func(name, _ string) bool { return slices.Contains(ownVariables, name) })
		set[runner.ExportsVariable] = runner.Exports(given)
	} else {
		maps.Copy(set, p.Env)
	}
	set[proc.JobVariable] = rec.ID
	set[home.SessionVariable] = rec.ID
	set[home.ParentVariable] = subjects.Name(rec.Owner)
	set[home.RunnerVariable] = s.cfg.Session

	var env strings.Builder
	env.Grow(len(inherited) + 512)
	add := func(name, value string) {
		for _, part := range [...]string{name, "=", value, "\x00"} {
			env.WriteString(part)
		}
	}
	for entry := range strings.SplitSeq(inherited, "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		if _, replaced := set[name]; name != "" && !replaced && !slices.Contains(dropped, name) && !s.isCredential(name, value) {
			add(name, value)
		}
	}
	for name, value := range set {
		add(name, value)
	}
	return strings.TrimSuffix(env.String(), "\x00")
}

// isCredential reports whether a variable would let a job onto the bus as more
// than itself, as those of `jobcar env` would.
func (s *Sidecar) isCredential(name, value string) bool {
	bus := &s.cfg.Settings.Bus
	switch name {
	case "JOBCAR_SERVER", "JOBCAR_CREDS", "JOBCAR_CONTEXT", "JOBCAR_TRUSTED_BUS", "JOBCAR_TLS_CA", "JOBCAR_TLS_CERT", "JOBCAR_TLS_KEY", proc.ServiceVariable:
		return true
	case "NATS_URL", "NATS_CREDS", "NATS_CONTEXT", "NATS_PASSWORD", "NATS_KEY":
		if name == "NATS_PASSWORD" && broker.IsPassword(s.home.Broker(), value) {
			return true
		}
		return value != "" && slices.Contains([]string{bus.Server, bus.Creds, bus.Context, bus.TLSKey, s.secret}, value)
	}
	return false
}
