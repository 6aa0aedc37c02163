//go:build harnesses && !race

package integration

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/jobcar/jobcar/internal/harness/install"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/release"
	"github.com/jobcar/jobcar/internal/version"
)

// packagesDir packages the binary under test as .ci/release does. A stand-in for another
// platform's program shows that the right one is picked.
var packagesDir = sync.OnceValues(func() (string, error) {
	program, err := os.ReadFile(binary())
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(binDir, "packages")
	if err != nil {
		return "", err
	}
	other := map[string]string{"linux": "darwin", "darwin": "linux"}[runtime.GOOS]
	return dir, release.Release{Version: version.Release, Programs: []release.Program{
		{OS: runtime.GOOS, Arch: runtime.GOARCH, Content: program},
		{OS: other, Arch: runtime.GOARCH, Content: []byte("not for this machine")},
	}}.Write(dir)
})

func packaged(t *testing.T, name string) string {
	t.Helper()
	dir, err := packagesDir()
	check(t, err)
	return filepath.Join(dir, name)
}

// serveNPMRegistry serves the npm packages, and returns its URL.
func serveNPMRegistry(t *testing.T) string {
	mux := http.NewServeMux()
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	archives, _ := filepath.Glob(packaged(t, "*.tgz"))
	for _, archive := range archives {
		manifest := decode[object](t, tooling(t, "", nil, "tar", "-xzOf", archive, "package/package.json"))
		equal(t, manifest["scripts"], nil)
		name := manifest["name"].(string)
		manifest["dist"] = object{"tarball": server.URL + "/" + name + ".tgz"}
		mux.HandleFunc("/"+name+".tgz", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, archive) })
		mux.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(marshal.JSON.Encode(object{"name": name, "dist-tags": object{"latest": version.Release}, "versions": object{version.Release: manifest}}))
		})
	}
	return server.URL
}

// run runs a program that must succeed, and returns its stdout.
func (s *stage) run(program string, args ...string) string {
	s.t.Helper()
	other := s.with()
	other.program = program
	return other.ok(args...)
}

// deliversOnce checks that a result comes once during a turn, and once to an idle agent.
func (s *stage) deliversOnce(d *claudeDriver) {
	s.t.Helper()
	e := s.gatedJob()
	during := s.gatedJob()
	d.prompt("start two jobs")
	s.model.next().call(e.start, during.start)
	q := s.model.next("running")
	during.finish()
	q.call(bashTool("true"))
	s.model.next().has(1, during.output).endTurn()
	d.awaitIdle()
	e.open()
	s.model.next().has(1, e.output, during.output).endTurn()
	d.awaitIdle()
	e.awaitConsumed()
}

func TestPackagesForNPM(t *testing.T) {
	s, claude := claudeStage(t, 0)
	withNode := s.with("PATH="+os.Getenv("PATH"), "npm_config_registry="+serveNPMRegistry(t), "npm_config_yes=true", "npm_config_audit=false", "npm_config_update_notifier=false")
	npx := *withNode
	npx.program = "npx"
	s.world = s.with("PATH=/usr/bin:/bin")

	t.Log("it replaces an older copy")
	link := s.path("user/" + install.KeptDir + "/bin/jobcar")
	contains(t, npx.ok("jobcar", "install", "claude"), `{"path":"`+link+`","action":"create"}`)
	check(t, os.Remove(link))
	checks, _ := npx.try("jobcar", "doctor") // it fails, for this reason
	contains(t, checks, link+" is missing")
	check(t, os.Symlink("/bin/false", link))
	contains(t, npx.ok("jobcar", "install", "pi", "--user"), `{"path":"`+link+`","action":"update"}`)
	for _, file := range []string{".mcp.json", ".claude/settings.json", ".claude/skills/jobcar/hooks/jobcar.ts", "user/.pi/agent/extensions/jobcar/bridge.ts"} {
		lacks(t, readFile(t, s.path(file)), s.dir)
	}

	t.Log("server.json starts the server")
	entry := decode[struct {
		Name     string
		Packages []struct {
			Identifier, Version string
			PackageArguments    []struct{ Value string }
		}
	}](t, readFile(t, packaged(t, "server.json")))
	contains(t, readFile(t, onlyMatch(t, s.path("user/.npm/_npx/*/node_modules/jobcar/package.json"))), `"mcpName": "`+entry.Name+`"`)
	p := entry.Packages[0]
	server := withNode.as("registry").dialogue("npx", p.Identifier+"@"+p.Version, p.PackageArguments[0].Value)
	server.send(object{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": "test", "version": "1"}}})
	server.until(`"serverInfo"`)
	server.send(object{"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": object{"name": "job_start", "arguments": object{"command": "command -v jobcar", "description": "find jobcar"}}})
	contains(t, server.until(`"id":2`), install.KeptDir)

	t.Log("services and the adapter need nothing of npm's")
	sidecar, err := proc.InvocationOf(s.as("registry").service("sidecar").PID)
	check(t, err)
	contains(t, sidecar.Program, install.KeptDir)
	check(t, os.RemoveAll(s.path("user/.npm")))
	contains(t, s.run(link, "doctor"), "adapter is whole, and runs "+link)
	// With a rule, a job is refused unless the mod finds the program too.
	s.write(".claude/settings.local.json", object{"permissions": object{"allow": []string{"Bash"}, "deny": []string{"Bash(mkfifo *)"}}})
	s.write("user/.claude.json", object{"projects": object{s.dir: object{"hasTrustDialogAccepted": true}}})
	d := s.driveClaude(claude)
	d.prompt("start a job")
	s.model.next().call(jobTool(`echo "found $(command -v jobcar)"`))
	s.model.next("found " + link).endTurn()
	d.awaitIdle()
}

const pluginTools = "mcp__plugin_jobcar_jobcar__"

// installPlugin installs the plugin as a user does, from a directory whose name needs quoting.
func (s *stage) installPlugin(claude string) {
	s.t.Helper()
	dir := filepath.Join(s.t.TempDir(), "my plugins")
	check(s.t, os.Mkdir(dir, 0o700))
	tooling(s.t, dir, nil, "tar", "-xzf", packaged(s.t, "jobcar_"+version.Release+"_claude-plugin.tar.gz"))
	s.run(claude, "plugin", "marketplace", "add", filepath.Join(dir, "jobcar-claude-plugin"))
	s.run(claude, "plugin", "install", "jobcar@jobcar")
}

func ofPlugin(call toolCall) toolCall {
	call.name = strings.Replace(call.name, "mcp__jobcar__", pluginTools, 1)
	return call
}

func TestPackagedPluginFollowsRulesAndSandbox(t *testing.T) {
	c := newRuledClaude(t, 0, object{
		"permissions": object{"allow": []string{"Bash"}, "deny": []string{"Bash(mkfifo *)"}, "ask": []string{"Bash(touch *)"}},
		"sandbox":     object{"enabled": true, "autoAllowBashIfSandboxed": false},
	}).withSrt()
	c.world = c.with("PATH=" + c.path("user/bin") + ":/usr/bin:/bin")
	c.installPlugin(c.program)
	c.begin()
	c.expect(leaveRan, ofPlugin(jobTool("command -v jobcar && mkdir FILE")), "/libexec/")
	c.expect(leaveRefused, ofPlugin(jobTool("mkfifo FILE")), "does not allow this")
	c.expect(leaveAsked, ofPlugin(jobTool("touch FILE")))
	c.expect(leaveRefused, bashTool("jobcar start 'mkfifo FILE' try"))
	c.expect(leaveRan, ofPlugin(jobTool("mkdir FILE; mkdir "+c.outside+"/escaped")), "Read-only file system")
}

func TestPackagedPluginBesideAnAdapter(t *testing.T) {
	s, claude := claudeStage(t, forBoth)
	s.installPlugin(claude)
	contains(t, s.ok("doctor"), "shown each tool twice")
	s.write(".claude/settings.local.json", object{"permissions": object{"allow": []string{"Bash"}, "deny": []string{"Bash(mkfifo *)"}}})
	s.write("user/.claude.json", object{"mcpServers": decode[object](t, readFile(t, s.path("user/.claude.json")))["mcpServers"], "projects": object{s.dir: object{"hasTrustDialogAccepted": true}}})
	d := s.driveClaude(claude)
	s.tools = pluginTools
	s.deliversOnce(d)
	d.prompt("try both servers")
	s.model.next().call(jobTool("mkfifo a"), ofPlugin(jobTool("mkfifo b")))
	s.model.next().has(2, "does not allow this to its own tools").call(jobTool("echo ran-$((1+1))"))
	s.model.next("ran-2").endTurn()
}
