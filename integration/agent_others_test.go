//go:build harnesses && !race

package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/jobcar/jobcar/codec"
)

func ohMyPiStage(t *testing.T, where scopes) (*stage, *piDriver) {
	s := newStage(newWorld(t), "oh-my-pi", where, "jobcar_", "PI_OFFLINE=1", "OTEL_SDK_DISABLED=true")
	s.write("user/.omp/agent/models.yml", s.piModels())
	s.write("user/.omp/agent/config.yml", object{
		"startup": object{"checkUpdate": false}, "compaction": object{"keepRecentTokens": 1},
		"async": object{"enabled": false}, "marketplace": object{"autoUpdate": "off"}, "dev": object{"autoqa": false},
		// It would look for these on their usual local ports.
		"disabledProviders": []string{"ollama", "llama.cpp", "lm-studio"},
	})
	modules := npmInstall(t, "@oh-my-pi/pi-coding-agent@18.2.3", "bun@1.5.0")
	return s, s.drivePi("--resume", nativeBuild(t, modules+"/@oven/bun-%s/bin/bun", "aarch64"), modules+"/@oh-my-pi/pi-coding-agent/dist/cli.js")
}

func TestAgentOhMyPi(t *testing.T) {
	s, d := ohMyPiStage(t, forProject)
	s.play(d, traits{wakesOnResume: true})
}

// delegate has the model hand an errand to a subagent, which gets the result during its turn.
func (s *stage) delegate(d driver, handOver toolCall, finish ...toolCall) {
	const order = "hand this to a subagent"
	m, e := s.model, s.errand()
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

// codexDriver drives Codex's app server, which is what its terminal and editors use.
type codexDriver struct {
	dialogue
	stage    *stage
	requests int
	threads  []string
}

func (d *codexDriver) request(method string, params object) string {
	d.t.Helper()
	d.requests++
	d.send(object{"id": d.requests, "method": method, "params": params})
	reply := d.until(fmt.Sprintf(`{"id":%d,`, d.requests))
	contains(d.t, reply, `"result":`)
	return reply
}

func (d *codexDriver) start() {
	d.dialogue = d.stage.dialogue("codex", "app-server")
	d.request("initialize", object{"clientInfo": object{"name": "test", "version": "0"}})
	d.send(object{"method": "initialized"})
}

// trustHooks does what the user does in /hooks.
func (d *codexDriver) trustHooks() {
	type hook struct{ Key, CurrentHash string }
	state := object{}
	for _, h := range decode[struct {
		Result struct{ Data []struct{ Hooks []hook } }
	}](d.t, d.request("hooks/list", object{})).Result.Data[0].Hooks {
		state[h.Key] = object{"trusted_hash": h.CurrentHash}
	}
	d.request("config/value/write", object{"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"})
}

func (d *codexDriver) thread() string { return d.threads[len(d.threads)-1] }

func (d *codexDriver) prompt(text string) {
	d.request("turn/start", object{"threadId": d.thread(), "input": []object{{"type": "text", "text": text}}})
}

func (d *codexDriver) awaitIdle() {
	d.t.Helper()
	for !strings.Contains(d.until(`"turn/completed"`), d.thread()) {
	}
}

func (d *codexDriver) compact() {
	d.request("thread/compact/start", object{"threadId": d.thread()})
	d.awaitIdle()
}

func (d *codexDriver) newConversation() {
	started := decode[struct {
		Result struct{ Thread struct{ ID string } }
	}](d.t, d.request("thread/start", object{"cwd": d.stage.dir}))
	d.threads = append(d.threads, started.Result.Thread.ID)
}

func (d *codexDriver) restart(n int, meanwhile func()) {
	d.kill()
	meanwhile()
	d.start()
	d.request("thread/resume", object{"threadId": d.threads[n]})
}

func codexStage(t *testing.T, where scopes) (*stage, *codexDriver) {
	s := newStage(newWorld(t), "codex", where, "mcp__jobcar.", "SCRIPTED_KEY=made-up")
	check(t, os.Symlink(onlyMatch(t, npmInstall(t, "@openai/codex@0.169.0")+"/@openai/codex-*/vendor/*/bin/codex"), s.path("user/bin/codex")))
	servers := map[string]string{}
	for _, file := range []string{".codex/config.toml", "user/.codex/config.toml"} {
		if text, err := os.ReadFile(s.path(file)); err == nil { // as the user's "always allow" does
			servers[file] = string(text) + "default_tools_approval_mode = 'approve'\n"
			s.write(file, servers[file])
		}
	}
	s.write("user/.codex/config.toml", fmt.Sprintf(`model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
model_providers.scripted = { name = "scripted", base_url = "%s/v1", env_key = "SCRIPTED_KEY" }
projects.%q.trust_level = "trusted"
`, s.model.url, s.dir)+servers["user/.codex/config.toml"])
	d := &codexDriver{stage: s}
	d.start()
	d.trustHooks()
	d.newConversation()
	return s, d
}

func TestAgentCodex(t *testing.T) {
	s, d := codexStage(t, forProject)
	s.play(d, traits{rollsOn: true, keepsOldOnes: true})
}

func TestAgentCodexSubagent(t *testing.T) {
	s, d := codexStage(t, forUser)
	s.delegate(d, toolCall{"multi_agent_v1.spawn_agent", object{"message": "run an errand"}})
}

func TestAgentCodexAsks(t *testing.T) {
	s, d := codexStage(t, forProject)
	s.ok("uninstall", "codex")
	s.ok("install", "codex")
	d.newConversation()
	d.prompt("start a job")
	s.model.next().call(s.errand().start)
	contains(t, d.until(`"mcpServer/elicitation/request"`), "job_start")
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
		content = strings.NewReader(string(codec.JSON.Encode(body)))
	}
	request, err := http.NewRequestWithContext(d.t.Context(), method, d.url+path, content)
	check(d.t, err)
	request.Close, request.Header["Content-Type"] = true, []string{"application/json"}
	response, err := (&http.Client{Timeout: patience}).Do(request)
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

func opencodeStage(t *testing.T, where scopes, permission object) (*stage, *opencodeDriver) {
	s := newStage(newWorld(t), "opencode", where, "jobcar_", "OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1",
		"OPENCODE_DISABLE_DEFAULT_PLUGINS=1", "OPENCODE_DISABLE_LSP_DOWNLOAD=1", "OPENCODE_DISABLE_SHARE=1", "npm_config_offline=true")
	s.write("opencode.json", object{"model": "scripted/scripted", "permission": permission, "enabled_providers": []string{"scripted"}, "provider": object{"scripted": object{
		"npm": "@ai-sdk/anthropic", "options": object{"baseURL": s.model.url + "/v1", "apiKey": "made-up"}, "models": object{"scripted": object{}},
	}}})
	d := &opencodeDriver{stage: s, program: nativeBuild(t, npmInstall(t, "opencode-ai@1.18.33")+"/opencode-%s/bin/opencode", "arm64")}
	d.start()
	d.newConversation()
	return s, d
}

func TestAgentOpencode(t *testing.T) {
	s, d := opencodeStage(t, forProject, object{})
	s.play(d, traits{rollsOn: true, keepsOldOnes: true})
}

func TestAgentOpencodeSubagent(t *testing.T) {
	s, d := opencodeStage(t, forUser, object{})
	s.delegate(d, toolCall{"task", object{"description": "help", "prompt": "run an errand", "subagent_type": "general"}})
}

func TestAgentOpencodeAsks(t *testing.T) {
	s, d := opencodeStage(t, forProject, object{"bash": object{"*": "allow", "rm *": "deny"}})
	d.prompt("start a job")
	s.model.next().call(s.errand().start)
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
			during, idle := s.errand(), s.errand()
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

// TestAgentClaudeTerminal is Claude Code as a person has it, where a resumed conversation wakes too.
func TestAgentClaudeTerminal(t *testing.T) {
	s, program := claudeStage(t, forProject)
	s.write("user/.claude.json", object{
		"hasCompletedOnboarding": true, "customApiKeyResponses": object{"approved": []string{"made-up"}},
		"projects": object{s.dir: object{"hasTrustDialogAccepted": true}},
	})
	s.write(".claude/settings.local.json", object{"enabledMcpjsonServers": []string{"jobcar"}, "permissions": object{"allow": []string{"mcp__jobcar"}}})
	open := func(args ...string) (quit func()) {
		cmd := s.with("TERM=xterm-256color").command(t.Context(), program, append(args, "--permission-mode", "default")...)
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120})
		check(t, err)
		var screen bytes.Buffer
		var reading sync.WaitGroup
		reading.Go(func() { _, _ = screen.ReadFrom(terminal) })
		quit = sync.OnceFunc(func() {
			_, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()
			_ = terminal.Close()
			if reading.Wait(); t.Failed() {
				t.Logf("%q", &screen)
			}
		})
		t.Cleanup(quit)
		return quit
	}
	m, first, second := s.model, s.errand(), s.errand()
	quit := open("start two jobs")
	q := m.next()
	for !strings.Contains(q.body, "mcp__jobcar__job_start") { // it does not wait for its servers
		q.call(toolCall{"Read", object{"file_path": s.path(".mcp.json")}})
		q = m.next()
	}
	q.call(first.start, second.start)
	m.next("running").endTurn()
	first.open()
	m.next("A background job has ended").has(1, first.output).endTurn()
	first.awaitConsumed()
	quit()
	second.finish()
	open("--continue")
	m.next().has(1, first.output, second.output).endTurn()
	second.awaitConsumed()
}

// nativeBuild fills in this platform's name, which packages spell differently for ARM.
func nativeBuild(t *testing.T, format, arm string) string {
	return onlyMatch(t, fmt.Sprintf(format, runtime.GOOS+"-"+map[string]string{"amd64": "x64", "arm64": arm}[runtime.GOARCH]))
}
