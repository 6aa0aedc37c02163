//go:build harnesses

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/version"
	"github.com/jobcar/jobcar/sidecar/client"
)

// installTypeScriptClient packs the client, and installs that archive in a project outside the
// checkout. The project also gets the example and the client's own tests.
var installTypeScriptClient = sync.OnceValues(func() (project string, err error) {
	const script = `set -eu
		source=$1/source project=$1/project
		mkdir "$source" "$project"
		cp ../docs/examples/fanout/* ../clients/typescript/test/* "$project"
		(cd ../clients/typescript && cp -R src ./*.json README.md LICENSE "$source")
		cd "$source"
		npm ci
		npm pack --ignore-scripts=false
		cd "$project"
		echo '{"type":"module"}' >package.json
		npm install "$source/jobcar-client-$2.tgz"
		"$source/node_modules/.bin/tsc" --noEmit --strict --module nodenext --types node --typeRoots "$source/node_modules/@types" ./*.mts`
	options := []string{"npm_config_prefer_offline=true", "npm_config_audit=false", "npm_config_fund=false", "npm_config_ignore_scripts=true"}
	_, err = runToolWith(".", options, "sh", "-c", script, "sh", binDir, version.Release)
	return filepath.Join(binDir, "project"), err
})

// typeScriptProgram returns the arguments of a shell that runs a file of that project.
func typeScriptProgram(t *testing.T, name string) []string {
	t.Helper()
	project, err := installTypeScriptClient()
	check(t, err)
	return []string{"-c", `exec node --disable-warning=ExperimentalWarning "$0" 2>&1`, filepath.Join(project, name)}
}

func (w *world) runNodeTests(name string) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), 2*stepTimeout)
	defer cancel()
	out, err := w.command(ctx, "sh", typeScriptProgram(w.t, name)...).Output()
	if err != nil {
		w.t.Fatalf("%v\n%s", err, out)
	}
	contains(w.t, string(out), "# fail 0")
}

func TestTypeScriptClientInAHome(t *testing.T) {
	newWorld(t).runNodeTests("home.test.ts")
}

func TestTypeScriptClientOnAFleet(t *testing.T) {
	f := initFleet(newWorld(t), "--listen", fmt.Sprint("127.0.0.1:", freePorts(t, 1)[0]))
	conf := f.nodes[0].conf
	check(t, os.WriteFile(conf, []byte(readFile(t, conf)+"\nmax_payload: 16KB\n"), 0o600))
	f.startNodes()
	f.member("hub", "--submit", "p").ok("up")
	f.member("worker", "--serve", "p").ok("up")
	f.creds("absent")
	f.with("FLEET_URL=" + f.URL).runNodeTests("fleet.test.ts")
}

func TestTypeScriptExampleIsInTheDocs(t *testing.T) {
	hub, worker := readFile(t, "../docs/examples/fanout/hub.mts"), readFile(t, "../docs/examples/fanout/worker.mts")
	contains(t, readFile(t, "../docs/typescript.md"), hub, worker)
	equal(t, strings.Count(hub+worker, "\n") < 40, true)
}

// TestTypeScriptFanOut runs the example of the docs, and kills a worker once and the hub twice.
func TestTypeScriptFanOut(t *testing.T) {
	const total = 1000
	f := newFleet(t)
	hub := f.member("hub", "--submit", "render")
	startHub := func() *process { return hub.spawnProgram("sh", typeScriptProgram(t, "hub.mts")...) }
	startWorker := func(session string) *process {
		return f.member(session, "--serve", "render").spawnProgram("sh", typeScriptProgram(t, "worker.mts")...)
	}
	doomed, survivor := startWorker("doomed"), startWorker("survivor")
	afterKills := make(chan struct{})
	drainGoWorker := startRenderingInGo(f, afterKills)
	firstHub := startHub()
	doomed.until("rendering page")
	survivor.until("rendering page")

	// The worker has just begun a task, whose work takes a while.
	for len(doomed.lines) > 0 {
		doomed.line()
	}
	doomed.until("rendering page")
	doomed.kill()
	firstHub.kill()
	close(afterKills)

	// The second hub dies part of the way through. It cannot get past the page whose file is a FIFO.
	ids := reply[codec.GroupStartReply](hub, "group", "start", "book", "--request_id", "book", "--jobs", hub.jobsFile("false")).JobIDs
	equal(t, len(ids), total)
	page := func(id string) string { return hub.path("pages/" + id + ".json") }
	blocked := ids[total/2]
	check(t, syscall.Mkfifo(page(blocked), 0o600))
	secondHub := startHub()
	handled := map[string]int{}
	attempts := map[string]int{}
	note := func(line string) {
		var id string
		var count int
		if _, err := fmt.Sscanf(line, "%s took %d", &id, &count); err != nil {
			t.Fatalf("the hub said: %s", line)
		}
		handled[id]++
		attempts[id] = count
	}
	for range 100 {
		note(secondHub.line())
	}
	secondHub.kill()
	for line := range secondHub.lines {
		note(line)
	}
	check(t, os.Remove(page(blocked)))

	lastHub := startHub()
	line := lastHub.line()
	for ; strings.HasPrefix(line, "job_"); line = lastHub.line() {
		note(line)
	}
	equal(t, []any{line, lastHub.exitStatus()}, []any{"1000 of 1000 pages are done", 0})
	check(t, survivor.cmd.Process.Signal(syscall.SIGTERM))
	equal(t, survivor.exitStatus(), 0)
	doneInGo := drainGoWorker()

	var twice, retried int
	for number, id := range ids {
		equal(t, readFile(t, page(id)), fmt.Sprintf(`{"page":%d,"html":"<h1>Page %[1]d</h1>"}`, number))
		equal(t, handled[id] == 1 || handled[id] == 2, true)
		twice += handled[id] - 1
		retried += attempts[id] - 1
	}
	t.Logf("%d tasks were done in Go, %d were retried, and %d were handled again", doneInGo, retried, twice)
	// Only the batch that was not acknowledged comes again, and only the dead worker's tasks run again.
	const concurrency = 16
	equal(t, []bool{twice <= codec.MaxBatchResults, retried > 0, retried <= 2*concurrency, doneInGo > 0}, []bool{true, true, true, true})
	equal(t, []int{len(handled), len(hub.dead())}, []int{total, 0})
	hub.inboxIsEmpty()
}

// startRenderingInGo is the example's worker in Go. Its first task waits for begin, so that it
// leaves some to the others. drain returns how many it has done.
func startRenderingInGo(f *testFleet, begin <-chan struct{}) (drain func() int64) {
	t := f.t
	f.member("gopher", "--serve", "render").ok("up")
	c, err := client.OverNATS(f.dial("gopher"), "gopher", "gopher")
	check(t, err)
	var done atomic.Int64
	draining := make(chan struct{})
	returned := make(chan error, 1)
	go func() {
		returned <- c.Work(t.Context(), client.WorkOptions{Pool: "render", Drain: draining}, func(ctx context.Context, task *client.Task) (any, error) {
			select {
			case <-begin:
			case <-ctx.Done():
			}
			var page struct {
				Page int    `json:"page"`
				HTML string `json:"html"`
			}
			err := json.Unmarshal([]byte(task.Input), &page)
			page.HTML = fmt.Sprintf("<h1>Page %d</h1>", page.Page)
			done.Add(1)
			return page, err
		})
	}()
	return func() int64 {
		close(draining)
		check(t, <-returned)
		return done.Load()
	}
}
