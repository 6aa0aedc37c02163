package control

import (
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
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/mask"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// Environment decides the shell, directory and variables of a job that runs here.
type Environment struct {
	home        home.Home
	session     string
	settings    *settings.Settings
	shell, user string
	// password is the one with which the sidecar reaches the embedded broker.
	password string
}

// NewEnvironment returns the Environment of a session's sidecar. Jobs never inherit password.
func NewEnvironment(h home.Home, name string, set *settings.Settings, shell, password string) *Environment {
	userName := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		userName = current.Username
	}
	return &Environment{home: h, session: name, settings: set, shell: shell, user: userName, password: password}
}

// workingDir resolves a job's working_dir against the caller's directory or, if there
// is no local caller, against the workspace.
func (e *Environment) workingDir(dir string, caller *protocol.Caller) (string, error) {
	switch {
	case filepath.IsAbs(dir):
	case caller != nil && caller.Dir == "":
		return "", codec.InvalidArgument.Errorf("the current directory no longer exists; give an absolute working_dir")
	case caller != nil:
		dir = filepath.Join(caller.Dir, dir)
	case e.settings.Workspace != "":
		dir = filepath.Join(e.settings.Workspace, dir)
	default:
		workspace := e.home.Session(e.session).File(home.WorkspaceDir)
		_ = os.Mkdir(workspace, 0o700) // the check below reports a failure
		dir = filepath.Join(workspace, dir)
	}
	return dir, settings.CheckDir("working_dir", dir)
}

// attemptVariable tells a job which attempt it is, from 1.
const attemptVariable = "JOBCAR_ATTEMPT"

// reservedVariables are those that a start's env cannot change.
var reservedVariables = []string{
	proc.JobVariable, proc.KeeperVariable, home.SessionVariable, home.ParentVariable, home.RunnerVariable, attemptVariable,
	artifact.ResultVariable, artifact.HistoryVariable, artifact.ArtifactsVariable, mask.NamesVariable, artifact.InputsVariable,
}

// inherited returns what a job's process has from its caller, which may be nil.
func (e *Environment) inherited(rec *job.Record, p *codec.StartParams, caller *protocol.Caller) runner.Inherited {
	state := caller.ProcessState()
	if state != nil && rec.PTY { // in a terminal of its own, Ctrl-C must work
		state = new(*state)
		state.Ignored = nil
	}
	return runner.Inherited{Env: e.variables(rec, p.Variables(), caller), State: state, Secrets: slices.Collect(maps.Values(secretsOf(p, caller)))}
}

// variables returns a job's environment, separated by NUL. The runner adds the
// variables that name its files.
func (e *Environment) variables(rec *job.Record, env map[string]string, caller *protocol.Caller) string {
	var base []string
	if caller != nil {
		base = strings.Split(caller.Env, "\x00")
	} else {
		base = service.Inherit(service.BasicVariables, e.settings.PassEnv)
	}
	set := map[string]string{"PWD": rec.Dir, home.Variable: string(e.home)}
	if rec.PTY { // this is the terminal whose keys `input` sends, whichever the caller has
		set["TERM"] = "xterm-256color"
	}
	if rec.Traceparent != "" {
		set[ids.TraceVariable] = rec.Traceparent
	}
	dropped := setUnattended(rec, base, set)
	dropped = append(dropped, "JOBCAR_CONVERSATION", "PI_SESSION_ID") // a job is not its caller's conversation
	dropped = append(dropped, artifact.InputsVariable)                // nor has it its caller's files
	dropped = append(dropped, home.TokenVariable, artifact.CheckoutVariable)
	if rec.Confined() {
		given := maps.Clone(env)
		maps.DeleteFunc(given, func(name, _ string) bool { return slices.Contains(reservedVariables, name) })
		set[runner.ExportsVariable] = runner.Exports(given)
	} else {
		maps.Copy(set, env)
	}
	if rec.HasSecrets() {
		set[mask.NamesVariable] = strings.Join(rec.SecretNames, ",")
	}
	set[proc.JobVariable] = rec.ID
	set[home.SessionVariable] = rec.ID
	set[home.ParentVariable] = subjects.Name(rec.Owner)
	set[home.RunnerVariable] = e.session
	set[attemptVariable] = strconv.Itoa(max(1, rec.Attempt))

	entries := make([]string, 0, len(base)+len(set))
	for _, entry := range base {
		name, value, hasValue := strings.Cut(entry, "=")
		if _, replaced := set[name]; name == "" || replaced || slices.Contains(dropped, name) || e.isCredential(name, value) {
			continue
		}
		if !hasValue {
			entry += "="
		}
		entries = append(entries, entry)
	}
	for name, value := range set {
		entries = append(entries, name+"="+value)
	}
	return strings.Join(entries, "\x00")
}

// isCredential reports whether a variable would let a job onto the bus as more than
// itself, as those of `jobcar env` would.
func (e *Environment) isCredential(name, value string) bool {
	switch name {
	case "JOBCAR_SERVER", "JOBCAR_CREDS", "JOBCAR_CONTEXT", "JOBCAR_TRUSTED_BUS", "JOBCAR_TLS_CA", "JOBCAR_TLS_CERT", "JOBCAR_TLS_KEY", "JOBCAR_SEAL_KEY", proc.ServiceVariable:
		return true
	case "NATS_URL", "NATS_CREDS", "NATS_CONTEXT", "NATS_PASSWORD", "NATS_KEY":
		// These are dropped only if they are jobcar's own. A job may use another NATS.
		if name == "NATS_PASSWORD" && broker.IsPassword(e.home.Broker(), value) {
			return true
		}
		own := &e.settings.Bus
		return value != "" && slices.Contains([]string{own.Server, own.Creds, own.Context, own.TLSKey, e.password}, value)
	}
	return false
}
