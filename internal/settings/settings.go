// Package settings declares what can be set on a sidecar. Each setting is a
// flag of `up` and `serve`, a JOBCAR_ variable, and a field for Go programs.
package settings

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

// Bytes is a size, written like 4GiB.
type Bytes int64

func (b Bytes) String() string { return humanize.IBytes(uint64(b)) }

// Settings are a sidecar's settings. A zero field means its default.
type Settings struct {
	Bus
	Allow     []string `json:"allow" help:"a session that may run jobs here (repeatable)"`
	Pool      []string `json:"pool" help:"a pool whose jobs to run (repeatable)"`
	PoolJobs  int      `json:"pool_jobs" help:"pool jobs that may run at once (default: max_jobs if that is given, else one a core)"`
	Workspace string   `json:"workspace" help:"directory for jobs that come over the bus (default: one in the home)"`
	PassEnv   []string `json:"pass_env" help:"a variable of the sidecar's to give jobs that come over the bus (repeatable)"`
	Shell     string   `json:"shell" help:"the shell that runs commands (default: bash, else sh)"`
	Wrap      string   `json:"wrap" help:"a command, such as bwrap with its options, to run every job from the bus under"`

	IdleAfter     time.Duration `json:"idle_after" default:"30m" help:"leave after this long with nothing to do"`
	AbsentAfter   time.Duration `json:"absent_after" default:"10m" help:"call an owner absent after this long without a sidecar"`
	LostAfter     time.Duration `json:"lost_after" default:"1h" help:"call a runner's jobs lost after this long without a sign of it"`
	Retention     time.Duration `json:"retention" default:"24h" help:"keep a job this long after its result is consumed (at least 60s)"`
	DeadRetention time.Duration `json:"dead_retention" default:"168h" help:"keep an unconsumed result or dead letter this long"`
	StopGrace     time.Duration `json:"stop_grace" default:"5s" help:"time from SIGTERM to SIGKILL"`
	MaxSearch     time.Duration `json:"max_search" default:"5s" help:"time that one search of a job's output may take"`
	MaxGitTime    time.Duration `json:"max_git_time" default:"10m" help:"time that git may take for one snapshot, checkout or patch"`

	MaxJobs        int   `json:"max_jobs" default:"256" help:"jobs that may run at once"`
	MaxQueued      int   `json:"max_queued" default:"10000" help:"jobs that may wait for their turn"`
	MaxGroups      int   `json:"max_groups" default:"1000" help:"groups that a session remembers; the oldest that is over makes room"`
	MaxGroupJobs   int   `json:"max_group_jobs" default:"10000" help:"jobs in one group"`
	MaxGroupSize   Bytes `json:"max_group_size" default:"64MiB" help:"size of a group's jobs file"`
	MaxLeased      int   `json:"max_leased" default:"10000" help:"tasks that this session's workers may have at once"`
	MaxCommand     Bytes `json:"max_command" default:"120KiB" help:"size of a command with its args"`
	MaxDescription Bytes `json:"max_description" default:"1KiB" help:"size of a description"`
	MaxRequest     Bytes `json:"max_request" default:"512KiB" help:"size of a request body"`
	MaxDepth       int   `json:"max_depth" default:"64" help:"nesting of a request body, a schema or structured output"`
	MaxOutput      Bytes `json:"max_output" default:"10000000" help:"output kept for each job"`
	MaxStdin       Bytes `json:"max_stdin" default:"16MiB" help:"size of a stdin_file"`
	MaxInputs      Bytes `json:"max_inputs" default:"1GiB" help:"size of the files that a job is given"`
	MaxFiles       int   `json:"max_files" default:"100000" help:"files that a job is given, and that it can return"`
	MaxResult      Bytes `json:"max_result" default:"16MiB" help:"size of a job's structured output"`
	MaxImage       Bytes `json:"max_image" default:"8MiB" help:"size of one image"`
	MaxArtifacts   Bytes `json:"max_artifacts" default:"1GiB" help:"size of a job's JSON, transcript and files in all"`
	MaxMessage     Bytes `json:"max_message" default:"64KiB" help:"size of a message"`
	MaxUnread      int   `json:"max_unread" default:"1000" help:"unconsumed messages past which a session is sent no more"`
	MaxNesting     int   `json:"max_nesting" default:"16" help:"levels of jobs that start jobs"`
	MaxPending     Bytes `json:"max_pending" default:"1GiB" help:"unconsumed results and dead letters past which a session starts no more jobs"`
	MaxDisk        Bytes `json:"max_disk" default:"4GiB" help:"disk for the whole home"`

	Replicas    int   `json:"replicas" help:"copies of each stream that jobcar creates (default: 3 on a cluster, else 1)"`
	StreamBytes Bytes `json:"stream_bytes" help:"max_bytes of each stream that jobcar creates (default: a share of the account's quota, if it has one)"`

	MaxStored        Bytes `json:"max_stored" default:"8GiB" help:"files and output of a session's remote jobs that the NATS server keeps"`
	MaxShippedOutput Bytes `json:"max_shipped_output" default:"1MiB" help:"end of a job's output that is stored for an owner in another home"`

	Agent             Agents        `json:"agent" help:"a coding agent that speaks the Agent Client Protocol, as NAME=COMMAND (repeatable)"`
	MaxPermit         string        `json:"max_permit" default:"all" oneof:"none edits ask all" help:"the most that a coding agent is granted here: none, edits, ask or all"`
	AgentStartTimeout time.Duration `json:"agent_start_timeout" default:"45s" help:"time that a coding agent has for each step of its start-up"`
	AskTimeout        time.Duration `json:"ask_timeout" default:"10m" help:"deny a coding agent's request if its owner has not answered for this long"`
	MaxTranscript     Bytes         `json:"max_transcript" default:"64MiB" help:"size of a job's transcript"`
	MaxAgentOutput    Bytes         `json:"max_agent_output" default:"256MiB" help:"what a coding agent may write to its stdout, and to its stderr"`
	MaxAgentRequests  int           `json:"max_agent_requests" default:"1000" help:"requests that a coding agent may have open at once"`
	MaxRefusals       int           `json:"max_refusals" default:"20" help:"refusals after which a coding agent that gives up its turn is not prompted again"`

	Metrics   string `json:"metrics" help:"HOST:PORT at which to serve /metrics and /healthz (default: nowhere)"`
	LogFormat string `json:"log_format" default:"text" oneof:"text json" help:"how to write the log: text or json"`
	LogLevel  string `json:"log_level" default:"warn" oneof:"info warn error" help:"what to log: error, warn, or info for each job too"`
}

// All describes every setting.
func All() []protocol.Param { return protocol.ParamsOf(&Settings{}) }

// IsBusSetting reports whether the named setting is one of Bus.
func IsBusSetting(name string) bool {
	return slices.ContainsFunc(protocol.ParamsOf(&Bus{}), func(p protocol.Param) bool { return p.Name == name })
}

// Complete fills in the defaults, and refuses a value that cannot work.
func (s *Settings) Complete() error {
	s.PoolJobs = cmp.Or(s.PoolJobs, s.MaxJobs, runtime.NumCPU())
	for _, p := range All() {
		field := p.In(s)
		if field.IsZero() && p.Default != "" {
			if err := parse(p, field, []string{p.Default}); err != nil {
				return err
			}
		}
		if field.CanInt() && field.Int() < 0 {
			return codec.InvalidArgument.Errorf("%s must be above zero", p.Name)
		}
		if len(p.OneOf) > 0 && !slices.Contains(p.OneOf, field.String()) {
			return codec.InvalidArgument.Errorf("%s must be one of %s, not %.64q", p.Name, strings.Join(p.OneOf, ", "), field.String())
		}
	}
	for setting, names := range map[string][]string{"allow": s.Allow, "pool": s.Pool} {
		for _, name := range names {
			if err := subjects.CheckName(name); err != nil {
				return codec.InvalidArgument.Errorf("%s: %v", setting, err)
			}
		}
	}
	if err := s.checkJetStream(); err != nil {
		return err
	}
	if err := s.Agent.check(); err != nil {
		return err
	}
	if err := checkWrap(s.Wrap); err != nil {
		return err
	}
	const maxReplicas = 5            // as in JetStream
	const minStreamBytes = 128 << 10 // room for the largest result
	// These settings have upper limits, so that what they allow fits easily in one NATS message.
	const outputLimit, descriptionLimit, messageLimit = 128 << 20, 16 << 10, 64 << 10
	switch {
	case s.Server != "" && s.Context != "":
		return codec.InvalidArgument.Errorf("give server or context, not both")
	case (s.TLSCert == "") != (s.TLSKey == ""):
		return codec.InvalidArgument.Errorf("give tls_cert and tls_key together")
	case s.Replicas > maxReplicas:
		return codec.InvalidArgument.Errorf("replicas can be at most %d", maxReplicas)
	case s.StreamBytes != 0 && s.StreamBytes < minStreamBytes:
		return codec.InvalidArgument.Errorf("stream_bytes must be at least %s", Bytes(minStreamBytes))
	case s.MaxOutput > outputLimit:
		return codec.InvalidArgument.Errorf("max_output can be at most %s", Bytes(outputLimit))
	case s.MaxDescription > descriptionLimit:
		return codec.InvalidArgument.Errorf("max_description can be at most %s", Bytes(descriptionLimit))
	case s.MaxMessage > messageLimit:
		return codec.InvalidArgument.Errorf("max_message can be at most %s", Bytes(messageLimit))
	case s.DeadRetention < time.Second:
		return codec.InvalidArgument.Errorf("dead_retention must be at least 1s")
	}
	return nil
}

// KeepBodies returns how long the server keeps a large body that nobody removes. That is
// as long as a result can be pending, then a dead letter, and then kept as consumed.
func (s *Settings) KeepBodies() time.Duration { return 2*s.DeadRetention + s.Retention }

// Logger returns a logger in the chosen format and level.
func (s *Settings) Logger(to io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(s.LogLevel)) // Complete has checked it
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{Level: level}))
	}
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: level}))
}

// FindShell returns the absolute path of the shell that runs commands.
func (s *Settings) FindShell() (path string, err error) {
	candidates := []string{"bash", "/bin/bash", "sh", "/bin/sh"}
	if s.Shell != "" {
		candidates = []string{s.Shell}
	}
	for _, name := range candidates {
		if path, err = exec.LookPath(name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", codec.InvalidArgument.Errorf("shell: %v", err)
}

// CheckDir refuses a path that is not a directory, naming the parameter.
func CheckDir(param, path string) error {
	stat, err := os.Stat(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return codec.InvalidArgument.Errorf("%s %.300q: %v", param, path, cause.Err)
	} else if !stat.IsDir() {
		return codec.InvalidArgument.Errorf("%s %.300q is not a directory", param, path)
	}
	return nil
}

// parse sets field from its text: one value, or any number for a list.
func parse(p protocol.Param, field reflect.Value, texts []string) error {
	text := strings.TrimSpace(strings.Join(texts, ","))
	var number int64
	var err error
	var want string
	switch target := field.Addr().Interface().(type) {
	case *string:
		*target = text
	case *[]string:
		*target = nil
		if strings.Trim(text, ", ") != "" {
			*target = strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
		}
	case *Agents:
		*target = slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return strings.TrimSpace(text) == "" })
	case *bool:
		*target, err = strconv.ParseBool(strings.ToLower(text))
		want = "true or false"
	case *time.Duration:
		*target, err = time.ParseDuration(text)
		number = int64(*target)
		want = "a time above zero, such as 90s or 24h"
	case *Bytes:
		var size uint64
		size, err = humanize.ParseBytes(text)
		number = int64(size)
		want = "a size above zero, such as 512KiB"
	case *int:
		number, err = strconv.ParseInt(text, 10, 32)
		want = "a whole number above zero"
	}
	if err != nil || field.CanInt() && number <= 0 {
		return codec.InvalidArgument.Errorf("%s must be %s, not %q", p.Name, want, text)
	}
	if field.CanInt() {
		field.SetInt(number)
	}
	return nil
}
