//go:build harnesses && !race

package integration

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/marshal"
)

// newOhMyPiStage adds settings to the user's. oh-my-pi is yet to be started.
func newOhMyPiStage(t *testing.T, where scopes, settings object) *stage {
	s := newStage(newWorld(t), "oh-my-pi", where, "jobcar_", "PI_OFFLINE=1", "OTEL_SDK_DISABLED=true")
	s.write("user/.omp/agent/models.yml", s.piModels())
	config := object{
		"startup": object{"checkUpdate": false}, "compaction": object{"keepRecentTokens": 1},
		"async": object{"enabled": false}, "marketplace": object{"autoUpdate": "off"}, "dev": object{"autoqa": false},
		// It would look for these on their usual local ports.
		"disabledProviders": []string{"ollama", "llama.cpp", "lm-studio"},
	}
	maps.Copy(config, settings)
	s.write("user/.omp/agent/config.yml", config)
	return s
}

func ohMyPiStage(t *testing.T, where scopes) (*stage, *piDriver) {
	s := newOhMyPiStage(t, where, nil)
	return s, s.startOhMyPi()
}

func (s *stage) startOhMyPi() *piDriver { return s.drivePi("--resume", s.ohMyPiProgram()...) }

func (s *stage) ohMyPiProgram() []string {
	modules := npmInstall(s.t, "@oh-my-pi/pi-coding-agent@18.2.3", "bun@1.5.0")
	return []string{nativeBuild(s.t, modules+"/@oven/bun-%s/bin/bun", "aarch64"), modules + "/@oh-my-pi/pi-coding-agent/dist/cli.js"}
}

func TestAgentOhMyPi(t *testing.T) {
	s, d := ohMyPiStage(t, forProject)
	s.play(d, traits{wakesOnResume: true})
}

// TestAgentOhMyPiBesideOtherAdapters is a project that also has the adapters whose servers oh-my-pi imports.
func TestAgentOhMyPiBesideOtherAdapters(t *testing.T) {
	s := newOhMyPiStage(t, forProject, nil)
	s.ok("install", "claude")
	s.ok("install", "codex")
	// A server that jobcar has no part in shows when the imported tools have been loaded.
	servers := decode[struct{ McpServers object }](t, readFile(t, s.path(".mcp.json"))).McpServers
	servers["other"] = object{"command": "sh", "args": []string{"-c", "sleep 3; exec jobcar mcp"}}
	s.write(".mcp.json", object{"mcpServers": servers})
	d := s.startOhMyPi()
	eventually(t, "the other server's tools are offered", func() bool {
		d.prompt("list the jobs") // late tools join only at a prompt
		s.model.next().call(toolCall{"jobcar_job_list", object{}})
		q := s.model.next(`\"total\":0`).has(0, "mcp__jobcar_")
		q.endTurn()
		d.awaitIdle()
		return strings.Contains(q.body, "mcp__other_job_start")
	})
}

// delegate has the model hand a job to a subagent, which gets the result during its turn.
func (s *stage) delegate(d driver, handOver toolCall, finish ...toolCall) {
	const order = "hand this to a subagent"
	m := s.model
	e := s.gatedJob()
	ofSubagent := func(body string) bool { return !strings.Contains(body, order) }
	d.prompt(order)
	m.next().call(handOver)
	m.nextThat(ofSubagent).call(e.start)
	q := m.nextThat(ofSubagent)
	e.finish()
	q.call(toolCall{s.tools + "job_list", object{}})
	m.nextThat(ofSubagent).has(1, e.output).call(finish...)
	e.awaitConsumed()
	m.next(order).has(0, e.output).call(toolCall{s.tools + "job_list", object{}})
	m.next(order, `\"total\":0`).has(0, e.output)
}

func TestAgentOhMyPiSubagent(t *testing.T) {
	s, d := ohMyPiStage(t, forUser)
	s.delegate(d, toolCall{"task", object{"context": "errands", "tasks": []object{{"agent": "task", "task": "run an errand"}}}},
		toolCall{"yield", object{"data": "done"}})
}

// opencodeDriver drives `opencode serve`, which is what its terminal uses.
type opencodeDriver struct {
	dialogue
	stage                 *stage
	program, url, session string
}

func (d *opencodeDriver) request(method, path string, body any) string {
	d.t.Helper()
	var content io.Reader
	if body != nil {
		content = strings.NewReader(string(marshal.JSON.Encode(body)))
	}
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.url+path, content)
	check(d.t, err)
	request.Close = true
	request.Header["Content-Type"] = []string{"application/json"}
	response, err := (&http.Client{Timeout: stepTimeout}).Do(request)
	check(d.t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		d.t.Fatalf("%s: %s %s %v", path, response.Status, text, err)
	}
	return string(text)
}

func (d *opencodeDriver) start() {
	d.dialogue = d.stage.dialogue(d.program, "serve", "--hostname", "127.0.0.1", "--port", "0")
	d.url = regexp.MustCompile(`http://\S+`).FindString(d.until("listening"))
}

func (d *opencodeDriver) prompt(text string) {
	d.request(http.MethodPost, "/session/"+d.session+"/prompt_async", object{"parts": []object{{"type": "text", "text": text}}})
}

func (d *opencodeDriver) awaitIdle() {
	eventually(d.t, "the session is idle", func() bool { return !strings.Contains(d.request(http.MethodGet, "/session/status", nil), d.session) })
}

func (d *opencodeDriver) compact() {
	d.request(http.MethodPost, "/session/"+d.session+"/summarize", object{"providerID": "scripted", "modelID": "scripted"})
	d.awaitIdle()
}

func (d *opencodeDriver) newConversation() {
	d.session = decode[struct{ ID string }](d.t, d.request(http.MethodPost, "/session", object{})).ID
}

func (d *opencodeDriver) restart(_ int, meanwhile func()) {
	d.kill()
	meanwhile()
	d.start()
}

// opencodeEnv keeps opencode from calling anything but the model.
var opencodeEnv = []string{
	"OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1", "OPENCODE_DISABLE_DEFAULT_PLUGINS=1",
	"OPENCODE_DISABLE_LSP_DOWNLOAD=1", "OPENCODE_DISABLE_SHARE=1", "npm_config_offline=true",
}

// opencodeModel returns the settings that point opencode at the model.
func (s *stage) opencodeModel() object {
	return object{"model": "scripted/scripted", "enabled_providers": []string{"scripted"}, "provider": object{"scripted": object{
		"npm": "@ai-sdk/anthropic", "options": object{"baseURL": s.model.url + "/v1", "apiKey": "made-up"}, "models": object{"scripted": object{}},
	}}}
}

// newOpencodeStage adds settings to the project's. opencode is yet to be started.
func newOpencodeStage(t *testing.T, where scopes, settings object) *stage {
	s := newStage(newWorld(t), "opencode", where, "jobcar_", opencodeEnv...)
	config := s.opencodeModel()
	maps.Copy(config, settings)
	s.write("opencode.json", config)
	return s
}

func opencodeStage(t *testing.T, where scopes, permission object) (*stage, *opencodeDriver) {
	s := newOpencodeStage(t, where, object{"permission": permission})
	return s, s.startOpencode()
}

func (s *stage) startOpencode() *opencodeDriver {
	d := &opencodeDriver{stage: s, program: nativeBuild(s.t, npmInstall(s.t, "opencode-ai@1.19.5")+"/opencode-%s/bin/opencode", "arm64")}
	d.start()
	d.newConversation()
	return d
}

func TestAgentOpencode(t *testing.T) {
	s, d := opencodeStage(t, forProject, object{})
	s.play(d, traits{rollsOn: true, keepsOldOnes: true})
}

func TestAgentOpencodeSubagent(t *testing.T) {
	s, d := opencodeStage(t, forUser, object{})
	s.delegate(d, toolCall{"task", object{"description": "help", "prompt": "run an errand", "subagent_type": "general"}})
}

// TestAgentOpencodeAsks has a rule for the tool itself, where the shell has none.
func TestAgentOpencodeAsks(t *testing.T) {
	s, d := opencodeStage(t, forProject, object{"jobcar_job_start": "ask"})
	d.prompt("start a job")
	s.model.next().call(s.gatedJob().start)
	eventually(t, "the user is asked", func() bool {
		return strings.Contains(d.request(http.MethodGet, "/permission", nil), "jobcar_job_start")
	})
}

func TestAgentOpencodeKeepsARefusal(t *testing.T) {
	s, d := opencodeStage(t, forProject, object{"bash": "ask", "jobcar_job_*": "deny"})
	d.prompt("start a job")
	s.model.next(`"name":"jobcar_daemon_start"`).has(0, `"name":"jobcar_job_start"`)
}

// TestAgentInstalledTwice is a user who has the adapter, in a project that has it too.
func TestAgentInstalledTwice(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (*stage, driver){
		"pi":       func(t *testing.T) (*stage, driver) { return piStage(t, forBoth) },
		"oh-my-pi": func(t *testing.T) (*stage, driver) { return ohMyPiStage(t, forBoth) },
		"codex":    func(t *testing.T) (*stage, driver) { return codexStage(t, forBoth) },
		"opencode": func(t *testing.T) (*stage, driver) { return opencodeStage(t, forBoth, object{}) },
		"claude": func(t *testing.T) (*stage, driver) {
			s, program := claudeStage(t, forBoth)
			return s, s.driveClaude(program)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, d := start(t)
			during := s.gatedJob()
			idle := s.gatedJob()
			d.prompt("start two jobs")
			s.model.next().call(during.start, idle.start)
			q := s.model.next("running")
			during.finish()
			q.call(toolCall{s.tools + "job_list", object{}})
			s.model.next().has(1, during.output).endTurn()
			d.awaitIdle()
			idle.open()
			s.model.next().has(1, during.output, idle.output).endTurn()
			idle.awaitConsumed()
		})
	}
}

// nativeBuild fills in this platform's name, which packages spell differently for ARM.
func nativeBuild(t *testing.T, format, arm string) string {
	return onlyMatch(t, fmt.Sprintf(format, runtime.GOOS+"-"+map[string]string{"amd64": "x64", "arm64": arm}[runtime.GOARCH]))
}
