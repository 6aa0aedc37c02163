package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func (w *world) writeGuideScript(name, script string) {
	w.t.Helper()
	check(w.t, os.WriteFile(w.path(name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
}

// copyFrom stands for copying a file from another machine to this one's $HOME.
func (w *world) copyFrom(path string) {
	w.t.Helper()
	check(w.t, os.WriteFile(w.path(filepath.Base(path)), []byte(readFile(w.t, path)), 0o600))
}

func TestAgentGuide(t *testing.T) {
	w := newWorld(t).as("")
	w.writeGuideScript("test.sh", `passing() { seq -f '--- PASS: TestCase%g (0.00s)' 1500; }
passing; echo 'shop_test.go:702: total is 41, should be 42'; echo '--- FAIL: TestInvoiceTotal (0.00s)'; passing; exit 1`)
	w.writeGuideScript("serve.sh", `exec listen PORT sh -c 'echo "http://127.0.0.1:$PORT"; echo "ERROR no such table"; sleep 600'`)
	w.writeGuideScript("migrate.sh", `printf 'Continue? [y/n] '; read answer; test "$answer" = y && echo migrated`)
	blocks := shellBlocks(t, "guides/agent.md")
	equal(t, len(blocks), 6)
	w.runBlocks(blocks...)
}

func TestHubGuide(t *testing.T) {
	server := fmt.Sprint("SERVER=127.0.0.1:", freePorts(t, 1)[0])
	admin := newWorld(t, server).as("")
	blocks := shellBlocks(t, "guides/hub.md")
	equal(t, len(blocks), 5)
	makeFleet, startRunner, onHub := blocks[0], blocks[1], blocks[2:]

	admin.runBlocks(makeFleet)
	(&node{world: admin, conf: admin.path("fleet/server.conf")}).run()

	runner := anotherWorld(t).as("")
	runner.copyFrom(admin.path("fleet/agents.secret"))
	runner.writeGuideScript("claude-agent-acp", "exec scripted-acp")
	runner.with("PATH=" + runner.dir + ":" + binDir + ":" + os.Getenv("PATH")).runBlocks(startRunner)

	hub := anotherWorld(t, server).as("hub")
	hub.copyFrom(admin.path("fleet/hub.creds"))
	hub.dir = t.TempDir() // the repository, apart from the home
	check(t, hub.command(t.Context(), "sh", "-ec", `git init -q; echo draft | tee README.md >NOTES.md
git add .; git -c user.name=test -c user.email=test@example.com commit -qm start`).Run())
	hub.runBlocks(onHub...)
	equal(t, readFile(t, hub.path("README.md")), "edited\n")
}

func TestOperatingGuide(t *testing.T) {
	f := newFleet(t)
	blocks := shellBlocks(t, "guides/operating.md")
	equal(t, len(blocks), 5)
	askWhy, addRunner, drain, adopt, revoke := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4]
	runner := anotherWorld(t).as("")
	runner.copyFrom(f.runnerSecret("agents"))
	hub := anotherWorld(t, "JOBCAR_SERVER="+f.URL, "JOBCAR_CREDS=hub.creds").as("hub")
	hub.copyFrom(f.creds("hub", "--submit", "agents"))
	id := hub.start("echo built the release", "--pool", "agents")
	operator := f.machine("", f.Operator).with("JOB=" + id)

	operator.runBlocks(askWhy)
	runner.runBlocks(addRunner)
	hub.awaitEnd(id)
	runner.runBlocks(drain)
	hub.ok("session", "new")
	eventually(t, "the result is a dead letter", func() bool { return len(hub.dead()) == 1 })
	operator.runBlocks(adopt)

	sidecar := hub.service("sidecar")
	f.runBlocks(revoke)
	eventually(t, "the revoked session's sidecar leaves", func() bool { return !sidecar.Alive() })
	hub.fails(codec.PermissionDenied, "revoked", "up")
}
