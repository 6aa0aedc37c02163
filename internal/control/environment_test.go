package control

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func variablesOf(t *testing.T, spec job.Spec, callerEnv []string, env map[string]string) []string {
	t.Helper()
	e := NewEnvironment(home.Home(t.TempDir()), "runner", &settings.Settings{}, "/bin/sh", "secret")
	rec := job.Record{ID: "job", Spec: spec, Ownership: job.Ownership{Owner: "owner"}}
	return strings.Split(e.variables(&rec, env, &protocol.Caller{Env: strings.Join(callerEnv, "\x00")}), "\x00")
}

func TestJobGetsNoCredentialsAndCannotRenameItself(t *testing.T) {
	got := variablesOf(t, job.Spec{},
		[]string{"KEPT=1", "JOBCAR_CREDS=/creds", "NATS_PASSWORD=secret", "NATS_URL=nats://another", "GIT_EDITOR=vi"},
		map[string]string{home.SessionVariable: "other", "GIVEN": "2"})
	for name, want := range map[string]string{
		"KEPT": "1", "GIVEN": "2", "NATS_URL": "nats://another", "JOBCAR_CREDS": "", "NATS_PASSWORD": "", "GIT_EDITOR": "", "EDITOR": "true",
		home.SessionVariable: "job", home.ParentVariable: "owner", home.RunnerVariable: "runner",
	} {
		if value := lookUp(got, name); value != want {
			t.Errorf("%s is %q, want %q", name, value, want)
		}
	}
}

func TestSandboxProgramDoesNotSeeTheJobsEnv(t *testing.T) {
	got := variablesOf(t, job.Spec{Sandbox: []string{"/box"}}, nil, map[string]string{"LD_PRELOAD": "x.so"})
	if lookUp(got, "LD_PRELOAD") != "" || !strings.Contains(lookUp(got, runner.ExportsVariable), "LD_PRELOAD=x.so") {
		t.Errorf("got %q", got)
	}
}

func TestPayloadLimitsNameTheirSetting(t *testing.T) {
	limits := &settings.Settings{MaxCommand: 4, MaxDescription: 4, MaxStdin: 4, MaxInputs: 4}
	s := &Starter{cfg: Config{Settings: limits, Attachments: &Attachments{Settings: limits}}}
	for setting, p := range map[string]codec.StartParams{
		"max_command": {Command: "a", Args: []string{"bcd"}}, "max_description": {Description: "abcde"}, "max_stdin": {StdinFile: "abcde"},
		"max_inputs": {Files: []codec.InputFile{{Name: "a", Content: "abcde"}}},
	} {
		var req Request
		req.StartParams = p
		if err := s.checkPayload(&req); !codec.ResourceExhausted.Is(err) || !strings.Contains(err.Error(), setting) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

func TestOnlyALocalClientDescribesItsCaller(t *testing.T) {
	limits := &settings.Settings{}
	s := &Starter{cfg: Config{Settings: limits, Attachments: &Attachments{Settings: limits}}}
	for _, source := range []Source{FromBus, FromPool, FromSocket} {
		req := Request{Source: source}
		req.Caller = &protocol.Caller{Dir: "/"}
		if err := s.checkPayload(&req); (err == nil) != (source == FromSocket) {
			t.Errorf("source %d: %v", source, err)
		}
	}
}
