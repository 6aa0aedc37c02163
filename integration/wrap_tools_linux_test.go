//go:build tools

package integration

import (
	"path/filepath"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// The runner uses the script that docs/secrets.md recommends.
func TestBubblewrapRecipe(t *testing.T) {
	f := newFleet(t)
	creds := f.creds("runner", "--serve", "build")
	hub, runner := f.member("hub", "--submit", "build"), f.machine("runner", creds)
	recipe, err := filepath.Abs("../docs/examples/sandbox.sh")
	check(t, err)
	runner.ok("up", "--pool", "build", "--pool_jobs", "4", "--allow", "hub", "--wrap", recipe)
	start := func(command string, flags ...string) string {
		return hub.start(command, append(flags, "--pool", "build")...)
	}
	input := hub.write("input.txt", []byte("private-input\n"))

	neighbour := start(`cp "$JOBCAR_INPUTS/input.txt" own.txt; cp own.txt "$JOBCAR_ARTIFACTS"; echo ready; read -r line
		echo "$line $TOKEN $(cat own.txt)"; jobcar start 'cat `+creds+`; echo nested-$((1+1))'
		jobcar yield --data '{"n":1}'`,
		"--stdin", "--file", input, "--secret", secretFlag)
	hub.ok("wait", neighbour, "--pattern", "ready")

	// The same command finds all of it where there is no wrapper.
	look := `cat ` + creds + `; grep -rhas -e 'private-inpu[t]' ` + runner.home + `; echo looked`
	contains(t, runner.resultText(runner.start(look)), "NKEY", "private-input")
	for _, dir := range []string{runner.home, filepath.Dir(creds)} {
		seen := hub.resultText(start(look+"; ls -A", "--working_dir", dir))
		contains(t, seen, "looked")
		lacks(t, seen, "NKEY", "private-input", "keys.json", "format")
	}

	runner.kill("sidecar") // the next one makes a new socket
	runner.ok("up")
	hub.ok("input", neighbour, "--text", "typed\n")
	text := hub.resultText(neighbour)
	contains(t, text, "typed *** private-input", "nested-2")
	lacks(t, text, "NKEY")
	contains(t, hub.ok("result", neighbour), `"data":{"n":1}`, "own.txt")

	const cleansUp = `trap 'echo cleaned up; exit' TERM; trap 'echo interrupted' INT; test -t 0 && echo terminal; echo ready; while :; do sleep 0.1; done`
	stopped := start(cleansUp, "--pty")
	hub.ok("wait", stopped, "--pattern", "ready")
	hub.ok("input", stopped, "--keys", "Ctrl-C")
	hub.ok("wait", stopped, "--pattern", "interrupted")
	hub.ok("stop", stopped)
	contains(t, hub.resultText(stopped), "terminal", "cleaned up")

	timedOut := start("sleep 600", "--max_duration_ms", "300")
	hub.ok("wait", timedOut)
	equal(t, reply[codec.Result](hub, "result", timedOut).Cause, codec.Timeout)
	equal(t, hub.resultText(start("cat", "--stdin_file", input)), "private-input")

	repository := hub.path("repository")
	tooling(t, hub.dir, nil, "git", "init", "-q", repository)
	hub.write("repository/old.txt", []byte("old\n"))
	committed := start("cat old.txt >new.txt && git add . && git -c user.name=a -c user.email=a@example.com commit -qm new && echo committed",
		"--worktree", "--working_dir", repository)
	equal(t, hub.resultText(committed), "committed")
	contains(t, hub.ok("read", "patch://"+committed), "new.txt", "+old")
}

func TestNATSCLIReadsCredentialsWithSealKeys(t *testing.T) {
	f := newFleet(t)
	creds := f.creds("runner", "--serve", "build", "--submit", "gpu")
	contains(t, readFile(t, creds), "pool build SX", "pool gpu X")
	tooling(t, f.dir, nil, natsCLI(t), "--no-context", "--server", f.URL, "--creds", creds, "rtt")
}
