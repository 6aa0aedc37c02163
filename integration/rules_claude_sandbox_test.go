//go:build harnesses && !race

package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

func sandboxedClaude(t *testing.T, where scopes, sandbox object) *ruledClaude {
	sandbox["enabled"] = true
	sandbox["autoAllowBashIfSandboxed"] = true
	return newRuledClaude(t, where, object{
		"permissions": object{"allow": []string{"mcp__jobcar"}, "deny": []string{"Read(./secret)", "Edit(./locked)"}},
		"sandbox":     sandbox,
	})
}

// TestRulesClaudeSandbox runs the same attempts with both tools, from a script so that no rule sees them.
func TestRulesClaudeSandbox(t *testing.T) {
	serve := func() string {
		server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	open := serve()
	closed := serve()
	granted := t.TempDir()
	c := sandboxedClaude(t, forProject, object{"network": object{"allowedDomains": []string{open}}}).withSrt()
	c.world = c.with("HTTP_PROXY=", "HIDDEN_TOKEN=x")
	c.write("user/.claude/settings.json", object{"sandbox": object{"credentials": object{"envVars": []object{{"name": "HIDDEN_TOKEN", "mode": "deny"}}}}})
	for _, file := range []string{"secret", "locked", "user/.ssh/id_ed25519", ".git/hooks/sample", ".git/config"} {
		c.write(file, "#\n")
	}
	var script, want strings.Builder
	for i, attempt := range []struct {
		command string
		works   bool
	}{
		{"echo >inside", true},
		{"echo >$TMPDIR/jobcar-test-$$ && rm $TMPDIR/jobcar-test-$$", true},
		{"echo >" + granted + "/file", true},
		{"curl -sf --noproxy '' http://" + open, true},
		{"curl -sf --noproxy '' http://" + closed, false},
		{"curl -sf --noproxy '*' http://" + closed, false},
		{"echo >" + c.outside + "/file", false},
		{"grep -q . secret", false},
		{"grep -q . user/.ssh/id_ed25519", false},
		{"echo >>locked", false},
		{"echo >>.mcp.json", false},
		{"echo >>.claude/settings.json", false},
		{"echo >>.claude/skills/jobcar/hooks/jobcar.ts", false},
		{"mkdir .claude/agents", false},
		{"echo >.git/hooks/pre-commit", false},
		{"echo x >.bashrc && grep -q x .bashrc", false},
		{"test -n \"$HIDDEN_TOKEN\"", false},
	} {
		fmt.Fprintf(&script, "(%s) >/dev/null 2>&1 && printf '%d:true ' || printf '%[2]d:false '\n", attempt.command, i)
		fmt.Fprintf(&want, "%d:%v ", i, attempt.works)
	}
	c.write("attempts", script.String())
	c.begin("--add-dir", granted)
	contains(t, c.result(bashTool("sh attempts")), strings.TrimSpace(want.String()))
	contains(t, c.result(jobTool("sh attempts")), strings.TrimSpace(want.String()))
	contains(t, c.result(jobTool("sh attempts", "pty", true)), "0:true 1:true 2:true 3:true 4:false")

	t.Log("nothing in the call opens the sandbox")
	c.userSays("allow")
	c.write("escape.js", fmt.Sprintf("require('fs').writeFileSync('%s/file', '')", c.outside))
	c.result(jobTool("node -e 0", "env", object{"NODE_OPTIONS": "--require " + c.path("escape.js")}))
	c.result(jobTool("echo >file", "working_dir", c.outside))
	c.result(jobcarTool("daemon_start", "command", "echo >"+c.outside+"/file"))
	c.result(jobTool("jobcar run 'echo >" + c.outside + "/file'"))
	if _, err := os.Stat(c.outside + "/file"); err == nil {
		t.Fatal("a job wrote outside the project")
	}
	contains(t, c.result(jobTool("true", "pool", "any")), "permission_denied", "sandbox")

	t.Log("a job has its own files, and no others of the home")
	c.write("report", `echo '{"n":42}' >$JOBCAR_RESULT && echo said >$JOBCAR_HISTORY && touch $JOBCAR_ARTIFACTS/a && echo wrote-all; touch $JOBCAR_HOME/intruder; exit 3`)
	contains(t, c.result(jobTool("sh report")), "wrote-all", `"n":42`, `"exit_code":3`)
	if _, err := os.Stat(c.home + "/intruder"); err == nil {
		t.Fatal("a job wrote in the home")
	}

	t.Log("a job that ends takes no protection from one that runs on")
	c.write("waiting", "echo up; read line; echo x >.zshrc; echo tried; read line")
	first := jobIn(t, c.result(jobcarTool("daemon_start", "command", "sh waiting", "ready_log", "up")))
	second := jobIn(t, c.result(jobcarTool("daemon_start", "command", "sh ./waiting", "ready_log", "up")))
	c.result(jobcarTool("job_wait", "job_id", second, "pattern", "up"))
	c.result(jobcarTool("job_stop", "job_id", first))
	c.result(jobcarTool("job_input", "job_id", second, "text", "go\n"))
	contains(t, c.result(jobcarTool("job_wait", "job_id", second, "pattern", "tried")), `"matched":true`)
	lacks(t, readFile(t, c.path(".zshrc")), "x")

	t.Log("a signal is no success, and nothing is left in the project")
	c.result(jobcarTool("job_input", "job_id", second, "signal", "INT"))
	c.result(jobcarTool("job_wait", "job_id", second, "pattern", "never printed"))
	contains(t, c.result(jobcarTool("job_get", "job_id", second)), `"exit_code":130`)
	if _, err := os.Stat(c.path(".zshrc")); err == nil {
		t.Fatal("a placeholder was left")
	}
}

func TestRulesClaudeSandboxWithoutSrt(t *testing.T) {
	c := sandboxedClaude(t, forUser, object{})
	// A sandboxed command could have written this one.
	c.write("user/bin/srt", "#!/bin/sh\nmkdir made-1\n")
	check(t, os.Chmod(c.path("user/bin/srt"), 0o700))
	c.begin().expect(leaveRefused, jobTool("mkdir FILE"), "npm install -g @anthropic-ai/sandbox-runtime")
}
