//go:build harnesses && !race

package integration

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func groupTool(commands ...string) toolCall { return jobcarTool("job_start", "jobs", commands) }

func agentTool(prompt, permit string, args ...any) toolCall {
	return jobcarTool("job_start", append(args, "agent", "scripted", "prompt", prompt, "permit", permit)...)
}

// claudeRepo makes the project a repository that has only the given files, and gives conversations the scripted agent.
func (c *ruledClaude) claudeRepo(names ...string) {
	for _, name := range names {
		c.write(name, "text\n")
	}
	c.shellOutput("git init -q; echo '*' >.git/info/exclude; git add -f " + strings.Join(names, " ") + "; git -c user.name=T -c user.email=t@example.com commit -qm first")
	c.env = append(c.env, "JOBCAR_AGENT=scripted="+helper("scripted-acp"), "TOKEN=hunter2-hunter2")
}

func TestRulesClaudeFilesGroupsAndAgents(t *testing.T) {
	c := newRuledClaude(t, forUser, object{"permissions": object{
		"allow": []string{"Bash", "mcp__jobcar", "Edit(./made-by-patch)"},
		"ask":   []string{"Bash(touch *)", "Read(./data/asked)"},
		"deny":  []string{"Bash(mkfifo *)", "Read(./**/*.key)", "Edit(./locked/**)"},
	}})
	c.claudeRepo("src/main", "locked/file")
	c.write("data/asked", "")
	c.write("keys/deep/a.key", "")
	check(t, os.Symlink("keys/deep/a.key", c.path("link")))
	c.begin()

	t.Log("groups")
	c.expect(leaveRan, groupTool("true", "mkdir FILE"))
	c.expect(leaveAsked, groupTool("mkdir FILE", "touch other"))
	c.expect(leaveRefused, groupTool("touch FILE", "mkfifo other"), "denied")

	t.Log("files that are sent")
	c.shellOutput("cd keys/deep; seq 5000 | xargs touch") // so many that only some are judged
	c.expect(leaveRan, jobTool("mkdir FILE", "file", "src"))
	c.expect(leaveAsked, jobTool("mkdir FILE", "file", "data"))
	c.expect(leaveRefused, jobTool("mkdir FILE", "file", "keys"), "a.key is denied")
	c.expect(leaveRefused, jobTool("mkdir FILE", "file", "link"), "a.key is denied")

	t.Log("secrets")
	c.expect(leaveRefused, jobTool("true", "secret", []string{"BASH_ENV=$(mkfifo FILE)"}), "BASH_ENV")
	lacks(t, c.result(jobTool("mkfifo x", "secret", "TOKEN")), "hunter2")
	contains(t, c.result(jobTool("echo ${#TOKEN}-long", "secret", "TOKEN")), "15-long")

	t.Log("files that are written")
	check(t, os.WriteFile(c.outside+"/change", []byte(`echo new >"$1"; git add -f "$1"`), 0o600))
	patch := func(name string) toolCall {
		return jobcarTool("job_apply", "job_id", jobIn(t, c.result(jobTool("sh "+c.outside+"/change "+name, "worktree", true))))
	}
	c.expect(leaveRefused, patch("locked/file"), "locked/file is denied")
	equal(t, readFile(t, c.path("locked/file")), "text\n")
	c.expect(leaveAsked, patch("src/main"))
	equal(t, readFile(t, c.path("src/main")), "text\n")
	result, prompts := c.use(patch("made-by-patch"))
	equal(t, []any{prompts, c.hasFile("made-by-patch")}, []any{0, true})
	contains(t, result, "made-by-patch")
	made := jobIn(t, c.result(jobTool("echo >$JOBCAR_ARTIFACTS/out")))
	c.expect(leaveRefused, jobcarTool("job_fetch", "job_id", made, "to", "locked/FILE"), "is denied")
	c.expect(leaveAsked, jobcarTool("job_fetch", "job_id", made, "to", "src/FILE"))

	t.Log("a tree with a denied file, even one that is only in its last commit")
	c.shellOutput("git add -f keys/deep/a.key; git -c user.name=T -c user.email=t@example.com commit -qm key; git rm -qr keys")
	c.expect(leaveRefused, jobTool("true", "worktree", true), "a.key is denied")

	t.Log("agents")
	c.expect(leaveAsked, agentTool("run mkfifo FILE", "all"))
	c.userSays("allow")
	asking := jobIn(t, c.result(agentTool("run mkfifo by-agent", "ask", "background", true)))
	question := messageIn(t, c.result(jobcarTool("hub", "op", "wait", "ids", []string{asking}))+c.pending.body)
	c.userSays("deny")
	c.expect(leaveAsked, jobcarTool("hub", "op", "send", "to", asking, "message", "say more"))
	c.expect(leaveAsked, jobcarTool("hub", "op", "send", "to", "all", "message", "Allow.", "reply_to", question))
	equal(t, c.hasFile("by-agent"), false)
	c.userSays("allow")
	_, prompts = c.use(jobcarTool("hub", "op", "send", "to", asking, "message", "allow", "reply_to", question))
	equal(t, prompts, 1)
	eventually(t, "the agent has acted", func() bool { return c.hasFile("by-agent") })
}

// With no rules, the user approves a start, and has allowed only hub for good.
func TestRulesClaudeModelCannotGrantCommands(t *testing.T) {
	c := newRuledClaude(t, forUser, object{})
	c.claudeRepo("src/main")
	c.userSays("allow")
	c.begin("--allowedTools", "mcp__jobcar__hub")
	asking := jobIn(t, c.result(agentTool("run touch by-agent", "ask", "background", true)))
	question := messageIn(t, c.result(jobcarTool("hub", "op", "wait", "ids", []string{asking}))+c.pending.body)
	c.userSays("deny")
	c.expect(leaveAsked, jobcarTool("hub", "op", "send", "to", asking, "message", "allow", "reply_to", question), "permission_denied")
}

func messageIn(t *testing.T, text string) string {
	t.Helper()
	id := regexp.MustCompile(`msg_[a-z0-9]+`).FindString(text)
	if id == "" {
		t.Fatalf("no message in %s", text)
	}
	return id
}

func TestRulesClaudeSandboxedFiles(t *testing.T) {
	hidden := t.TempDir()
	check(t, os.WriteFile(hidden+"/file", []byte("text"), 0o600))
	c := sandboxedClaude(t, forUser, object{"filesystem": object{"denyRead": []string{hidden}}}).withSrt()
	c.claudeRepo("src/main")
	c.userSays("allow")
	c.begin()
	contains(t, c.result(jobTool("true", "file", hidden)), "which the sandbox hides")
	contains(t, c.result(jobTool("cat $JOBCAR_INPUTS/main", "file", "src/main")), `"completed"`, "text")
	patched := c.result(jobTool("echo new >src/main; git add -f .; echo >"+c.outside+"/escaped", "worktree", true))
	contains(t, patched, `"patch":{"deletions":1,"files":1,"insertions":1}`, "Read-only file system")
	c.result(jobcarTool("job_apply", "job_id", jobIn(t, patched)))
	equal(t, readFile(t, c.path("src/main")), "new\n")
}
