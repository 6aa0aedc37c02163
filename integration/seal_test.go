package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/subjects"
)

const (
	sealedEnv = "env-91c3e07ab"
	// showSealed proves that both values have arrived, without printing them.
	showSealed  = `echo "${#PLAIN} ${#TOKEN} $TOKEN"`
	shownSealed = "13 18 ***"
)

// startSealed starts showSealed with an env and a secret.
func (w *world) startSealed(flags ...string) string {
	w.t.Helper()
	return w.start(showSealed, append(flags, "--env", "PLAIN="+sealedEnv, "--secret", secretFlag)...)
}

// overhear subscribes to every subject. The function returns what has been heard since it was last called.
func overhear(t *testing.T, conn *nats.Conn) func() []*nats.Msg {
	t.Helper()
	messages := make(chan *nats.Msg, 1<<16)
	_, err := conn.ChanSubscribe(">", messages)
	check(t, err)
	check(t, conn.Flush())
	return func() (heard []*nats.Msg) {
		check(t, conn.Flush())
		for len(messages) > 0 {
			heard = append(heard, <-messages)
		}
		return heard
	}
}

// wantSealed fails unless the messages have the job's command, and neither of its values.
func wantSealed(t *testing.T, messages []*nats.Msg) {
	t.Helper()
	var all strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&all, "%s %v %s\n", m.Subject, m.Header, m.Data)
	}
	if !strings.Contains(all.String(), showSealed) {
		t.Error("the job itself is missing, so the search proves nothing")
	}
	if strings.Contains(all.String(), sealedEnv) || strings.Contains(all.String(), secretHalf) {
		t.Error("a value is there in clear")
	}
}

// wantSealedOnDisk is wantSealed for a server's files.
func wantSealedOnDisk(t *testing.T, dir string) {
	t.Helper()
	var stored []*nats.Msg
	for path, content := range filesUnder(t, dir) {
		stored = append(stored, &nats.Msg{Subject: path, Data: content})
	}
	wantSealed(t, stored)
}

func TestFleetsServerNeverHasEnvOrSecret(t *testing.T) {
	f := newFleet(t)
	hub := f.member("hub", "--submit", "build")
	heard := overhear(t, f.dial("operator"))
	queued := hub.startSealed("--pool", "build") // the pool has no runner yet, nor credentials for one
	wantSealedOnDisk(t, f.dir)

	// The runner's credentials are named by a context of the nats CLI.
	creds := f.creds("runner", "--serve", "build")
	context := f.write("context.json", fmt.Appendf(nil, `{"url":%q,"creds":%q}`, f.URL, creds))
	runner := anotherWorld(t, "JOBCAR_CONTEXT="+context).as("runner")
	runner.ok("up", "--pool", "build", "--allow", "hub")
	equal(t, hub.resultText(queued), shownSealed)
	equal(t, hub.resultText(hub.startSealed("--on", "runner")), shownSealed)

	retried := hub.start(showSealed+"; test $JOBCAR_ATTEMPT = 2", "--pool=build", "--max_attempts=2", "--retry_on=failed",
		"--env", "PLAIN="+sealedEnv, "--secret", secretFlag)
	equal(t, hub.resultText(retried), shownSealed)
	equal(t, hub.get(retried).Status, codec.Completed)

	// A job's own session seals too.
	nested := hub.start(`jobcar start --pool build --secret TOKEN 'echo "n${#TOKEN}"'`, "--secret", secretFlag)
	contains(t, hub.resultText(nested), "n18")

	wantSealed(t, heard())
	for _, dir := range []string{f.dir, hub.home, runner.home} {
		lacksOnDisk(t, dir, sealedEnv, secretHalf)
	}
}

func TestSealedValuesAreOfNoUseToAnotherCaller(t *testing.T) {
	f := newFleet(t)
	hub, other := f.member("hub", "--submit", "build"), f.member("other", "--submit", "build")
	other.ok("up")
	heard := overhear(t, f.dial("operator"))
	id := hub.startSealed("--pool", "build")
	var copied protocol.PoolParams
	for _, m := range heard() {
		if strings.HasPrefix(m.Subject, "jobcar.queued.") {
			check(t, marshal.Unpack(m.Data, &copied))
		}
	}
	equal(t, copied.JobID, id)
	hub.ok("stop", id)

	publish := func(body []byte) codec.Result {
		_, err := f.dial("other").Request(subjects.Pool("build", "other"), body, stepTimeout)
		check(t, err)
		results := other.inbox("--wait_ms", "60000").Results
		equal(t, len(results), 1)
		return results[0]
	}
	f.member("runner", "--serve", "build").ok("up", "--pool", "build")
	copied.JobID = ""
	refused := publish(marshal.Pack(copied))
	equal(t, refused.Cause, codec.SpawnFailed)
	contains(t, *refused.Detail, "sealed for another job or caller")

	inClear := publish([]byte(`{"command":"echo $A $B","description":"in clear","env":{"A":"a"},"secret":{"B":"hidden"}}`))
	equal(t, strings.TrimSpace(inClear.Result), "a ***")
}

func TestCredentialsWithoutSealKeys(t *testing.T) {
	f := newFleet(t)
	withoutKeys := func(session string, grants ...string) *world {
		creds := f.creds(session, grants...)
		old, _, found := strings.Cut(readFile(t, creds), "\n# Keys")
		equal(t, found, true)
		check(t, os.WriteFile(creds, []byte(old), 0o600))
		return f.machine(session, creds)
	}
	hub, runner := withoutKeys("hub", "--submit", "build"), withoutKeys("runner", "--serve", "build")
	runner.ok("up", "--pool", "build", "--allow", "hub")
	for _, where := range []string{"--pool=build", "--on=runner"} {
		equal(t, hub.resultText(hub.start("echo $A", where, "--env", "A=a")), "a")
		hub.fails(codec.InvalidArgument, "jobcar fleet creds", "start", "true", where, "--secret", secretFlag)
	}
	equal(t, len(hub.inbox().Results), 2)

	f.creds("hub", "--submit", "build")
	id := hub.startSealed("--pool", "build")
	result := hub.receives(id).Results[0]
	equal(t, result.Cause, codec.SpawnFailed)
	contains(t, *result.Detail, "runner refused it", "lacks the private key of pool build")
	hub.inboxIsEmpty()

	f.creds("runner", "--serve", "build")
	equal(t, hub.resultText(hub.startSealed("--pool", "build")), shownSealed)
}

func TestEmbeddedBrokerNeverHasEnvOrSecret(t *testing.T) {
	w := newWorld(t)
	heard := overhear(t, w.bus())
	queued := w.startSealed("--pool", "build")
	wantSealedOnDisk(t, w.home+"/broker")
	w.kill("sidecar")
	w.as("runner").ok("up", "--pool", "build", "--allow", "alice")
	equal(t, w.resultText(queued), shownSealed)

	// The owner shares the runner's home, and must not read the job's own transcript there.
	g := w.gate()
	started, err := w.client().Start(t.Context(), codec.StartParams{
		Command: `echo "is $TOKEN" >"$JOBCAR_HISTORY"; ` + g.wait(), Description: "write a transcript", Background: true,
		On: "runner", Secret: map[string]string{"TOKEN": secretValue},
	})
	check(t, err)
	finish := g.reached()
	contains(t, w.ok("read", "history://"+started.JobID), "is ***")
	finish()
	w.ok("wait", started.JobID)
	contains(t, w.ok("read", "history://"+started.JobID), "is ***")
	wantSealed(t, heard())
	lacksOnDisk(t, w.home, sealedEnv, secretHalf)
}

func TestSealKeyOnAnotherServer(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	hub, runner := s.machine("hub"), s.machine("runner")
	made := reply[struct {
		PublicKey string `json:"public_key"`
	}](runner, "fleet", "key", "seal.key")
	runner.fails(codec.InvalidArgument, "exists", "fleet", "key", "seal.key")
	runner.fails(codec.InvalidArgument, "seal_key", "up", "--seal_key", "missing.key")
	runner.ok("up", "--pool", "build", "--allow", "hub", "--seal_key", "seal.key")

	conn, err := nats.Connect(s.url)
	check(t, err)
	defer conn.Close()
	heard := overhear(t, conn)
	earlier := hub.start(hub.gate().wait())
	for _, where := range []string{"--pool=build", "--on=runner"} {
		hub.fails(codec.InvalidArgument, "--seal_key", "start", "true", where, "--secret", secretFlag)
		hub.fails(codec.InvalidArgument, "--seal_key", "start", "true", where, "--secret", secretFlag, "--after", earlier)
	}
	equal(t, hub.resultText(hub.startSealed()), shownSealed) // a local job needs no key
	hub.ok("up", "--seal_key", hub.write("public.key", []byte(made.PublicKey+"\r\n")))
	for _, where := range []string{"--pool=build", "--on=runner"} {
		equal(t, hub.resultText(hub.startSealed(where)), shownSealed)
	}
	wantSealed(t, heard())
	hub.startSealed("--pool=unserved")
	wantSealedOnDisk(t, s.w.dir)

	hub.ok("fleet", "key", "wrong.key")
	hub.ok("up", "--seal_key", "wrong.key")
	hub.fails(codec.PermissionDenied, "lacks the private key of session runner", "start", "true", "--on=runner", "--env", "A=a")
}
