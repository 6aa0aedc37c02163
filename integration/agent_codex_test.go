//go:build harnesses && !race

package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// codexDriver drives Codex's app server, which is what its terminal and editors use.
type codexDriver struct {
	dialogue
	stage    *stage
	requests int
	threads  []string
	// flags come before app-server on Codex's command line.
	flags []string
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
	d.dialogue = d.stage.dialogue(slices.Concat([]string{"codex"}, d.flags, []string{"app-server"})...)
	d.request("initialize", object{"clientInfo": object{"name": "test", "version": "0"}, "capabilities": object{"experimentalApi": true}})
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
	s := prepareCodex(t, where, "")
	d := &codexDriver{stage: s}
	d.start()
	d.trustHooks()
	d.newConversation()
	return s, d
}

// prepareCodex installs Codex and jobcar's adapter. Settings are top-level lines of the user's config.toml.
func prepareCodex(t *testing.T, where scopes, settings string, env ...string) *stage {
	s := newStage(newWorld(t), "codex", where, "mcp__jobcar.", append(env, "SCRIPTED_KEY=made-up")...)
	// Codex makes no helper programs for its sandbox if its own directory is under $TMPDIR.
	check(t, os.Mkdir(s.path("tmp"), 0o700))
	s.world = s.with("TMPDIR=" + s.path("tmp"))
	check(t, os.Symlink(onlyMatch(t, npmInstall(t, "@openai/codex@0.177.4")+"/@openai/codex-*/vendor/*/bin/codex"), s.path("user/bin/codex")))
	servers := map[string]string{}
	for _, file := range []string{".codex/config.toml", "user/.codex/config.toml"} {
		if text, err := os.ReadFile(s.path(file)); err == nil { // as the user's "always allow" does
			servers[file] = string(text) + "default_tools_approval_mode = 'approve'\n"
			s.write(file, servers[file])
		}
	}
	trust := fmt.Sprintf("projects.%q.trust_level = 'trusted'\n", s.dir)
	s.write("user/.codex/config.toml", s.codexModel("env_key = 'SCRIPTED_KEY'")+trust+settings+"\n"+servers["user/.codex/config.toml"])
	return s
}

// codexModel returns the settings that point Codex at the model. login is a setting of that provider.
func (s *stage) codexModel(login string) string {
	return fmt.Sprintf(`model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
model_providers.scripted = { name = "scripted", base_url = "%s/v1", %s }
`, s.model.url, login)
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
	s.model.next().call(s.gatedJob().start)
	contains(t, d.until(`"mcpServer/elicitation/request"`), "job_start")
}
