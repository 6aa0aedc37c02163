package integration

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/mask"
)

var keepHome = flag.String("keep-home", "", "also save the home that this version writes, as testdata/homes/`VERSION`.tar.gz")

// TestStoredHomesOpen opens the home of each release, and one written just now.
// A saved home is never written again: add one for each release with -keep-home.
func TestStoredHomesOpen(t *testing.T) {
	t.Parallel()
	saved, err := filepath.Glob("testdata/homes/*.tar.gz")
	check(t, err)
	if len(saved) == 0 && *keepHome == "" {
		t.Fatal("there are no saved homes")
	}
	for _, archive := range append(saved, writeHome(anotherWorld(t), *keepHome)) {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			checkHome(t, archive)
		})
	}
}

const halfACentury = "438000h"

// firstRelease is the version whose homes lack what writeHubsJobs leaves.
const firstRelease = "0.1.0"

// writeHome leaves something in every stored format, crashes, and returns an archive of the home.
// If keepAs names a version, the archive is saved in testdata.
func writeHome(w *world, keepAs string) (archive string) {
	t := w.t
	t.Helper()
	w = w.with("PATH=/usr/bin:/bin", "HOME=/")
	w.ok("up", "--retention", halfACentury, "--dead_retention", halfACentury, "--max_jobs", "1", "--shell", "/bin/sh")
	start := func(name, command string, flags ...string) string {
		return reply[codec.StartReply](w, append([]string{"start", command, name, "--background=true", "--working_dir", "/", "--request_id", name}, flags...)...).ID
	}
	w.ok("session", "new", "--conversation", "earlier")
	w.awaitEnd(start("dead", "echo dead"))
	w.ok("session", "new", "--conversation", "current")
	w.receives(start("consumed", `seq 9000; echo '{"n":12345678901234567890}' >"$JOBCAR_RESULT"; echo notes >"$JOBCAR_HISTORY"; printf GIF89a >"$JOBCAR_ARTIFACTS/a"`,
		"--type", "task", "--agent_id", "scout"))
	w.ok("down") // what follows is only in the journals
	w.awaitEnd(start("offered", "exit 7"))
	w.inbox("--manual_ack")
	w.awaitEnd(start("pending", "echo pending"))
	w.ok("hub", "send", "alice", "a message")
	running := start("running", "exec sleep 600")
	start("queued", `echo "$KEPT $(cat)"`, "--env", "KEPT=env", "--stdin_file", w.write("stdin", []byte("stdin")))
	w.ok("yield")
	name := firstRelease
	if w.program == binary() {
		name = "now"
		writeHubsJobs(w.as("hub"))
	}
	w.get(running)
	w.kill("keeper", "sidecar", "broker")

	archive = filepath.Join(t.TempDir(), name+".tar.gz")
	if keepAs != "" {
		archive = "testdata/homes/" + keepAs + ".tar.gz"
	}
	tooling(t, ".", nil, "tar", "-czf", archive, "-C", w.home, "--exclude=*.sock", "--exclude=*.log", "--exclude=*.secret", "--exclude=*.port", ".")
	w.ok("down") // ends the running job's process
	return archive
}

// checkHome unpacks what writeHome wrote, and checks that the current code finds all of it.
func checkHome(t *testing.T, archive string) {
	w := anotherWorld(t)
	check(t, os.Mkdir(w.home, 0o700))
	tooling(t, ".", nil, "tar", "-xzf", archive, "--no-same-owner", "-C", w.home)

	ids := map[string]string{}
	for _, job := range reply[codec.JobList](w, "list").Jobs {
		ids[job.Description] = job.ID
	}
	equal(t, len(ids), 6)
	w.awaitEnd(ids["queued"])
	shown := reply[codec.Session](w, "session", "show")
	equal(t, []any{shown.Epoch, shown.Pending, *shown.Yield}, []any{uint64(3), 5, codec.Superseded})

	frozen := w.receives(ids["offered"])
	equal(t, []any{frozen.Redelivered, *frozen.Results[0].ExitCode}, []any{true, 7})
	rest := w.receives(ids["pending"], ids["running"], ids["queued"])
	equal(t, []any{rest.Results[0].Result, rest.Results[1].Cause, rest.Results[2].Result, rest.Messages[0].Text}, []any{"pending\n", codec.Lost, "env stdin\n", "a message"})

	equal(t, []string{w.ok("read", "agent://scout?q=.n"), w.ok("read", "history://scout"), w.ok("read", "image://scout/1")}, []string{"12345678901234567890", "notes\n", "GIF89a"})
	equal(t, w.ok("logs", ids["consumed"]), w.ok("read", "agent://scout.md"))
	contains(t, strings.Join(w.history(ids["consumed"]), " "), "published offered consumed")
	equal(t, w.start("true", "--request_id", "pending"), ids["pending"])

	equal(t, w.dead(), map[string]codec.Reason{ids["dead"]: codec.StaleEpoch})
	w.ok("session", "new", "--conversation", "earlier")
	w.receives(ids["dead"])
	if filepath.Base(archive) != firstRelease+".tar.gz" {
		checkHubsJobs(w.as("hub"))
	}
	w.start("sleep 600")
	equal(t, w.get(w.start("true")).Status, codec.Queued)
}

// writeHubsJobs leaves the formats that 0.1.0 lacks: a group that is half done, an event, files, a
// job that waits for another, and in a pool a task, sealed variables and a worktree.
func writeHubsJobs(w *world) {
	w.t.Helper()
	w.ok("up", "--retention", halfACentury, "--dead_retention", halfACentury, "--shell", "/bin/sh")
	input := w.write("input", []byte(strings.Repeat("0123456789", 7<<10))) // too large to travel with its job
	w.receives(w.start(`echo kept >"$JOBCAR_ARTIFACTS/out"`, "--agent_id", "files", "--working_dir", "/"))
	w.finished("echo seen", "--agent_id", "watched", "--notify_on", "seen", "--working_dir", "/")
	members := w.startGroup("half", w.jobsFile(
		object{"command": "echo held", "working_dir": "/"},
		object{"command": `echo "$PLAIN $HIDDEN"`, "pool": "build", "agent_id": "sealed", "env": object{"PLAIN": "plain"}, "secret": object{"HIDDEN": "not a real key"}},
	))
	w.awaitEnd(members[0])
	w.start(`wc -c <"$JOBCAR_INPUTS/input"`, "--agent_id", "later", "--after", "sealed", "--max_attempts", "2", "--pool", "build", "--file", input)
	w.inRepo("echo first >notes").start("echo second >>notes", "--agent_id", "tree", "--worktree", "--pool", "build")
	w.ok("start", "--background", "--agent_id", "task", "--pool", "build", "--input", `{"n":1}`)
	w.kill("keeper", "sidecar")
}

// checkHubsJobs has a runner and a worker finish what writeHubsJobs left.
func checkHubsJobs(w *world) {
	t := w.t
	t.Helper()
	resultOf := func(name string) codec.Result { return *reply[codec.WaitReply](w, "wait", name).Result }
	equal(t, w.ok("read", "artifact://"+w.get("files").ID+"/out"), "kept\n")
	equal(t, resultOf("watched").Result, "seen\n")
	equal(t, reply[codec.GroupStatus](w, "group", "show", "half").Completed, 1)

	runner := w.as("runner")
	runner.ok("up", "--pool", "build")
	task := reply[codec.WorkTakeReply](runner, "work", "take", "--pool", "build", "--wait", "1m").Tasks[0]
	runner.ok("work", "finish", task.JobID, "--data", string(task.Input))
	equal(t, string(resultOf("task").Structured.Data), `{"n":1}`)
	_, results := w.waitGroup("half")
	equal(t, []string{results[0].Result, results[1].Result}, []string{"held\n", "plain " + mask.Marker + "\n"})
	equal(t, strings.TrimSpace(resultOf("later").Result), "71680")
	equal(t, *resultOf("tree").Patch, codec.Patch{Files: 1, Insertions: 1})
}
