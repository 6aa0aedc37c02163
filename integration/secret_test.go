package integration

import (
	"bytes"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

const (
	secretValue = "tok-4f9a7c1e55d2b8"
	secretFlag  = "TOKEN=" + secretValue
	// secretHalf must not be seen either, when the value is written in two parts.
	secretHalf = "4f9a7c"
)

// lacksOnDisk fails if a file under dir has one of the texts.
func lacksOnDisk(t *testing.T, dir string, texts ...string) {
	t.Helper()
	for path, content := range filesUnder(t, dir) {
		for _, text := range texts {
			if bytes.Contains(content, []byte(text)) {
				t.Errorf("%s has %q", path, text)
			}
		}
	}
}

// resultText returns the text of an ended job's result.
func (w *world) resultText(id string) string {
	w.t.Helper()
	w.ok("wait", id, "--peek")
	return strings.TrimSpace(reply[codec.Result](w, "result", id).Result)
}

func TestSecretIsMaskedWhereverOutputGoes(t *testing.T) {
	w := newWorld(t)
	middle, end := w.gate(), w.gate()
	id := w.with(secretFlag).start(`printf 'is %s' "${TOKEN:0:11}"; `+middle.wait()+`; echo "${TOKEN:11} ${#TOKEN}"
		printf '{"role":"user","content":"use \\u0074%s"}\n' "${TOKEN:1}" >"$JOBCAR_HISTORY"
		echo "$TOKEN" | grep --color=always 7c1; `+end.wait()+`; echo "last $TOKEN" >>"$JOBCAR_HISTORY"; printf tok-4`,
		"--secret", "TOKEN", "--notify_on", "^is")
	w.ok("wait", id, "--pattern", "is")
	middle.open()
	contains(t, w.ok("inbox", "--wait_ms", "60000"), "is *** 18")

	finish := end.reached()
	w.kill("sidecar") // the next one has never had the value
	contains(t, w.ok("read", "history://"+id), "use ***")
	finish()
	equal(t, w.resultText(id), "is *** 18\n***\ntok-4")
	contains(t, w.ok("read", "history://"+id), "use ***", "last ***")
	for _, command := range [][]string{{"get", id}, {"list"}, {"why", id}, {"logs", id}, {"ps", "--all"}} {
		lacks(t, w.ok(command...), secretHalf)
	}
	lacksOnDisk(t, w.home, secretHalf)
}

func TestSecretInATerminalHoldsBackNoPrompt(t *testing.T) {
	w := newWorld(t)
	id := w.start(`echo "$KEY"; printf 'Say what'; read -r typed; printf 'Type tok-4f'; read -r; echo "got $typed"`,
		"--pty", "--secret", secretFlag, "--secret", "KEY=one\ntwo")
	contains(t, w.ok("inbox", "--wait_ms", "60000"), "input_wanted", "Say wha")
	lacks(t, w.ok("logs", id), "Say what") // the secret begins with a t
	w.ok("input", id, "--text", " "+secretValue+"\n")
	w.ok("wait", id, "--pattern", `Type \*\*\*`)
	contains(t, w.ok("output", id, "--screen"), `***\nSay what ***\nType ***`)
	w.ok("input", id, "--text", "\n")
	contains(t, w.resultText(id), "tok-4f\ngot ***")
	lacksOnDisk(t, w.home, secretHalf)
}

func TestSecretOfAQueuedOrNestedJobIsMasked(t *testing.T) {
	w := newWorld(t)
	w.ok("up", "--max_jobs", "1")
	g := w.gate()
	w.start(g.wait())
	id := w.start(`jobcar start 'echo "inner $TOKEN"' | grep -o 'inner \*\*\*' | head -1 | tr '*' x; echo "outer $TOKEN"`, "--secret", secretFlag)
	w.kill("sidecar")
	g.open()
	equal(t, w.resultText(id), "inner xxx\nouter ***")
	w.ok("down")
	lacksOnDisk(t, w.home, secretHalf)
}

func TestTranscriptIsNotShownUnmaskedWhenTheKeeperDies(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	id := w.start(`echo "$TOKEN" >"$JOBCAR_HISTORY"; `+g.wait(), "--secret", secretFlag)
	g.reached()
	w.kill("keeper")
	w.ok("wait", id)
	w.fails(codec.NotFound, "no transcript", "read", "history://"+id)
	w.ok("down")
	lacksOnDisk(t, w.home, secretHalf)
}

func TestDaemonsSecretIsMaskedAndAskedForAgain(t *testing.T) {
	w := newWorld(t)
	w.as("runner").ok("up", "--allow", "alice")
	const command = `echo "up $TOKEN ${#TOKEN}"; exec sleep 600`
	id := w.daemon(command, "--on", "runner", "--ready_log", "^up", "--secret", secretFlag).ID
	w.ok("daemon", "restart", id)
	w.ok("daemon", "stop", id)
	w.fails(codec.InvalidArgument, "give secret again for TOKEN", "daemon", "restart", id, "--env", "TOKEN=x")
	w.ok("daemon", "restart", id, "--secret", secretFlag+"more")
	w.ok("daemon", "wait", id, "22")
	equal(t, w.ok("logs", id), "up *** 18\nup *** 18\nup *** 22\n")
	lacksOnDisk(t, w.home, secretHalf)

	// One that has the value and does not mask it is not the same daemon.
	plain := w.daemon(command, "--ready_log", "^up", "--env", "TOKEN=shown")
	masked := w.daemon(command, "--ready_log", "^up", "--secret", "TOKEN=shown")
	equal(t, plain.ID == masked.ID, false)
	equal(t, w.daemon(command, "--ready_log", "^up", "--secret", "TOKEN=shown").ID, masked.ID)
}

func TestBadSecretIsRefusedAndNotShown(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.InvalidArgument, "no such variable", "start", "true", "--secret", "NOT_SET")
	for _, flags := range [][]string{{"--secret", "=" + secretValue}, {"--secret", secretFlag, "--env", "TOKEN=x"}, {"--secret", "A," + secretFlag}} {
		out, _ := w.try(append([]string{"start", "true"}, flags...)...)
		wantFailure(t, out, codec.InvalidArgument, "secret")
		lacks(t, out, secretHalf)
	}
}
