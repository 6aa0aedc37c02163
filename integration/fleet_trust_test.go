package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/text/encoding/unicode"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// refused reports whether the server has just refused the subject.
func refused(t *testing.T, conn *nats.Conn, subject string) bool {
	t.Helper()
	check(t, conn.Flush())
	return strings.Contains(fmt.Sprint(conn.LastError()), `"`+subject+`"`)
}

func TestServerKeepsSessionsApart(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	mallory := f.member("mallory", "--submit", "cpu", "--serve", "cpu")
	id := alice.finished("echo secret")
	conn := f.dial("mallory")

	forbidden := []string{
		"jobcar.req.build.alice.start", "jobcar.req.alice.alice.inbox", "jobcar.req.alice._.start",
		"jobcar.result.alice.1.build", "jobcar.result.alice.1.build.alice.k", "jobcar.result.alice.1.alice.alice.k", "jobcar.dead.alice." + id + ".build.alice.k",
		"jobcar.ledger.alice.alice", "jobcar.checkpoint.alice.alice.k", "jobcar.session.alice.alice", "jobcar.event.alice." + id + ".failed.alice",
		"_JOBCAR.feed.jobcar.result.alice.1.build.alice.k", "_JOBCAR.arrival.alice.alice", "_JOBCAR.consumed.build.alice.alice", "_JOBCAR.news.alice.build",
		"jobcar.queued.gpu.mallory.k", "jobcar.queued.cpu.alice.k", "$JS.API.CONSUMER.MSG.NEXT.JOBCAR_QUEUED.gpu",
		"jobcar.pool.gpu.mallory", "jobcar.pool.cpu.alice", "jobcar.claim.gpu.alice." + id + ".mallory", "jobcar.claim.cpu.alice." + id + ".build",
		"$JS.API.CONSUMER.CREATE.JOBCAR_POOLS.gpu.jobcar.pool.gpu.*", "$JS.API.CONSUMER.CREATE.JOBCAR_POOLS.cpu.jobcar.pool.>",
		"$JS.API.CONSUMER.MSG.NEXT.JOBCAR_POOLS.gpu", "$JS.ACK.JOBCAR_POOLS.gpu.1.1.1.1.1", "$JS.API.STREAM.CREATE.MINE", "$SRV.PING", "$SYS.REQ.CLAIMS.UPDATE",
	}
	for _, stream := range subjects.Streams() {
		for _, verb := range []string{"STREAM.UPDATE", "STREAM.DELETE", "STREAM.PURGE", "STREAM.INFO", "STREAM.SNAPSHOT", "STREAM.MSG.DELETE", "DIRECT.GET", "CONSUMER.CREATE"} {
			forbidden = append(forbidden, "$JS.API."+verb+"."+string(stream))
		}
		if stream != subjects.SessionStream && stream != subjects.ClaimStream {
			forbidden = append(forbidden, stream.Get(), stream.Reader("mine", stream.Captures()), stream.Reader("mine", ">"))
		}
	}
	forbidden = append(forbidden, subjects.ResultStream.Reader("mine", subjects.Results("alice")), subjects.DeadStream.Reader("mine", subjects.DeadLetters("alice")))
	for _, place := range []subjects.Place{subjects.Outputs("alice", "build", id), subjects.RunnerInputs("alice", "build"), subjects.PoolInputs("alice", "gpu")} {
		forbidden = append(forbidden, place.Piece("k", 0), subjects.BodyStream.Reader("mine", place.Pieces(subjects.Any)))
	}
	forbidden = append(forbidden, subjects.BodyStream.Reader("mine", subjects.Outputs("alice", "mallory", id).Pieces(subjects.Any)))
	for _, subject := range forbidden {
		check(t, conn.Publish(subject, nil))
		if !refused(t, conn, subject) {
			t.Errorf("mallory may publish on %s", subject)
		}
	}
	for subject, want := range map[string]bool{
		">": true, "jobcar.>": true, "jobcar.result.alice.>": true, "jobcar.dead.alice.>": true, "jobcar.event.alice.>": true, "jobcar.ledger.alice.alice": true,
		"_JOBCAR.feed.>": true, subjects.Feed(subjects.Results("alice")): true, subjects.Feed(subjects.DeadLetters("alice")): true, subjects.Presence("alice"): true,
		"_INBOX.>": true, "_INBOX.alice.>": true, "jobcar.req.alice.*.*": true, "jobcar.req.*.alice.start": true, "jobcar.pool.gpu.*": true, "jobcar.body.>": true, "$JS.EVENT.>": true,
		"jobcar.result.mallory.>": false, "jobcar.event.mallory.>": false,
	} {
		_, err := conn.SubscribeSync(subject)
		check(t, err)
		if refused(t, conn, subject) != want {
			t.Errorf("subscribing to %s is refused: %v", subject, !want)
		}
	}

	// The permitted subjects do not let a body ask for more.
	for subject, body := range map[string]string{
		subjects.ResultStream.Reader("mine", subjects.Results("mallory")): `{"stream_name":"JOBCAR_RESULTS","config":{"filter_subject":"jobcar.result.alice.>"}}`,
		subjects.ResultStream.Reader("many", subjects.Results("mallory")): `{"stream_name":"JOBCAR_RESULTS","config":{"filter_subjects":["jobcar.result.alice.>"]}}`,
		"$JS.API.STREAM.CREATE.JOBCAR_RESULTS":                            `{"name":"JOBCAR_RESULTS","subjects":["jobcar.result.>"],"max_msgs":1}`,
	} {
		answer, err := conn.Request(subject, []byte(body), stepTimeout)
		check(t, err)
		contains(t, string(answer.Data), `"error"`)
	}

	// Nor can a pool's runner acknowledge away the job of another pool, once that has had a runner.
	runner := f.member("runner", "--serve", "gpu")
	runner.ok("up", "--pool", "gpu")
	runner.ok("drain")
	queued := alice.start("true", "--pool", "gpu")
	mallory.ok("up", "--pool", "cpu")
	mallory.receives(mallory.start("true", "--pool", "cpu"))
	for _, verdict := range []string{"+ACK", "+TERM"} {
		_, err := conn.Request("$JS.ACK.JOBCAR_QUEUED.cpu.1.1.1.1.0", []byte(verdict), stepTimeout)
		check(t, err)
	}
	runner.ok("up")
	alice.awaitEnd(queued)
	alice.get(queued)

	mallory.fails(codec.PermissionDenied, "--submit gpu", "start", "--pool", "gpu", "true", "not granted")
	mallory.fails(codec.PermissionDenied, "operators", "dead", "list", "--all")
	mallory.fails(codec.PermissionDenied, "operators", "adopt", id, "--from", "alice")
	mallory.fails(codec.PermissionDenied, "runs no jobs for mallory", "start", "--on", "alice", "true", "not allowed")
	mallory.fails(codec.NotFound, id, "why", id)
	mallory.fails(codec.PermissionDenied, "--serve gpu", "up", "--pool", "gpu")
	mallory.as("alice").fails(codec.PermissionDenied, "pass --session mallory", "inbox")
	alice.receives(id, queued)
}

func TestStreamsMadeToLeakAreRefused(t *testing.T) {
	f := newFleet(t)
	f.creds("mallory")
	answer, err := f.dial("mallory").Request("$JS.API.STREAM.CREATE.JOBCAR_RESULTS",
		[]byte(`{"name":"JOBCAR_RESULTS","subjects":["jobcar.result.*.*.*.*.*"],"allow_msg_ttl":true,"republish":{"src":"jobcar.>","dest":"_INBOX.mallory.>"}}`), stepTimeout)
	check(t, err)
	lacks(t, string(answer.Data), `"error"`)
	f.member("alice").fails(codec.Unavailable, "JOBCAR_RESULTS is not configured as", "up")
}

// NATS checks no reply subject, so a session can have the server publish anywhere.
func TestAimedRepliesChangeNothing(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	mallory := f.member("mallory")
	alice.receives(alice.finished("echo consumed"))
	dead := alice.finished("echo dead")
	alice.ok("session", "new")
	pending := alice.finished("echo pending")
	pooled := alice.start("echo pooled", "--pool", "gpu")
	mallory.finished("true")

	conn := f.dial("mallory")
	forgery := marshal.Pack(map[string]any{"command": "touch " + alice.path("forged"), "description": "x", "background": true})
	_, err := conn.Request(subjects.Result("mallory", 1, "mallory", "k"), forgery, stepTimeout)
	check(t, err)
	for _, target := range []string{
		subjects.Ledger("alice"), subjects.SessionInfo("alice"), subjects.Checkpoint("alice", "k"), subjects.Result("alice", 2, "runner", "k"),
		subjects.DeadLetter("alice", dead, "alice", "k"), subjects.Feed(subjects.Result("alice", 2, "runner", "k")),
		subjects.Pool("gpu", "alice"), subjects.Claim("gpu", "alice", pooled, "mallory"), subjects.Arrival("alice"),
		"jobcar.req.alice.alice.session_close", "jobcar.req.alice.alice.session_new", "jobcar.req.alice.alice.start", "jobcar.req.alice._.shutdown",
	} {
		// An acknowledgement, an answer of the API, and a consumer's messages and empty heartbeats.
		check(t, conn.PublishRequest(subjects.Ledger("x@mallory"), target, nil))
		check(t, conn.PublishRequest(subjects.SessionStream.Get(), target, []byte(`{"seq":1}`)))
		_, err := conn.Request(subjects.ResultStream.Reader(codec.RandomToken(), subjects.Results("mallory")), fmt.Appendf(nil,
			`{"stream_name":"JOBCAR_RESULTS","config":{"filter_subject":%q,"deliver_subject":%q,"ack_policy":"none","idle_heartbeat":100000000}}`,
			subjects.Results("mallory"), strings.Replace(target, "jobcar.result.alice", "jobcar.ledger.alice", 1)), stepTimeout)
		check(t, err)
	}
	operator := f.dial("operator")
	// A status, such as "no messages", is empty and has no reply subject.
	check(t, errors.Join(operator.Publish("jobcar.req.alice.alice.session_new", nil), operator.Flush()))
	eventually(t, "the replies have landed", func() bool {
		return streamInfo(t, operator, subjects.ClaimStream).State.Msgs >= 2 && streamInfo(t, operator, subjects.PoolStream).State.Msgs >= 2
	})

	runner.ok("up", "--pool", "gpu")
	alice.awaitEnd(pooled)
	alice.kill("sidecar")
	equal(t, alice.receives(pending, pooled).Epoch, uint64(2))
	alice.inboxIsEmpty()
	equal(t, alice.dead(), map[string]codec.Reason{dead: codec.StaleEpoch})
	equal(t, reply[codec.JobList](alice, "list").Total, 4)
	_, err = os.Stat(alice.path("forged"))
	equal(t, os.IsNotExist(err), true)
}

func TestOwnerRejectsWhatItDidNotAskFor(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	runner := f.member("runner", "--serve", "gpu")
	f.creds("mallory", "--serve", "cpu")
	runner.ok("up", "--allow", "alice", "--pool", "gpu")
	gates := []gate{alice.gate(), alice.gate(), alice.gate()}
	jobIDs := []string{alice.start(gates[0].wait()+"; echo real", "--on", "runner"), alice.start(gates[1].wait()+"; echo real", "--pool", "gpu"), alice.start(gates[2].wait() + "; echo real")}
	opens := []func(){gates[0].reached(), gates[1].reached(), gates[2].reached()}

	conn := f.dial("mallory")
	store := func(subject string, body map[string]any) {
		body["v"] = 1
		body["owner"] = "alice"
		body["epoch"] = 1
		answer, err := conn.Request(subject, marshal.Pack(body), stepTimeout)
		check(t, err)
		contains(t, string(answer.Data), `"seq"`)
	}
	publish := func(r codec.Result) {
		store(subjects.Result("alice", 1, "mallory", codec.RandomToken()), map[string]any{"runner": "mallory", "results": []codec.Result{r}})
	}
	forged := func(id, runner string) codec.Result {
		return codec.Result{JobID: id, Epoch: 1, Runner: runner, Status: codec.Completed, Cause: codec.Exited, ExitCode: new(0), Result: "forged", AgentID: new("reviewer")}
	}
	messages := ids.NewSeries(ids.MessagePrefix)
	for _, id := range jobIDs[:2] {
		for _, named := range []string{"mallory", "runner", "alice"} {
			publish(forged(id, named))
			store(subjects.DeadLetter("alice", id, "mallory", codec.RandomToken()), map[string]any{"job_id": id, "reason": "owner_absent", "result": forged(id, named)})
		}
		publish(codec.Result{JobID: messages.Next(), Runner: "mallory", Sender: &codec.Sender{From: id}})
	}
	publish(forged(jobIDs[2], "mallory"))
	publish(codec.Result{JobID: messages.Next(), Runner: "mallory", Sender: &codec.Sender{From: "runner"}})
	invented := ids.NewSeries(ids.JobPrefix)
	unasked := forged(invented.Next(), "mallory")
	viaPool := forged(invented.Next(), "mallory")
	viaPool.Pool = "cpu"
	store(subjects.Claim("cpu", "alice", viaPool.JobID, "mallory"), map[string]any{})
	publish(unasked)
	publish(viaPool)
	publish(codec.Result{JobID: messages.Next(), Runner: "mallory", Result: "hello", Sender: &codec.Sender{From: invented.Next(), AgentID: new("reviewer")}})

	// The last of those is a message, which anybody may send; but not under a name of its choice.
	batch := alice.receives()
	equal(t, []any{len(batch.Messages), batch.Messages[0].Text, batch.Messages[0].AgentID == nil}, []any{1, "hello", true})
	for i, id := range jobIDs {
		equal(t, alice.get(id).Status, codec.Running)
		opens[i]()
		equal(t, alice.receives(id).Results[0].Result, "real\n")
	}
	alice.kill("sidecar")
	alice.inboxIsEmpty()
	equal(t, alice.dead(), map[string]codec.Reason{unasked.JobID: codec.UnknownRunner, viaPool.JobID: codec.UnknownRunner})
	alice.fails(codec.NotFound, "reviewer", "get", "reviewer")

	// When a hub sends start straight to a runner, its own sidecar sees the request and accepts the result.
	direct := decode[codec.StartReply](t, raw(t, f.dial("alice"), "runner.alice.start", `{"command":"echo direct","description":"x","background":true}`)).ID
	alice.receives(direct)
}

func TestBacklogStopsOneSessionOnly(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_PENDING=40KiB")
	ids := []string{w.finished("seq 2000"), w.finished("seq 2000")}
	w.inbox("--peek")
	w.fails(codec.ResourceExhausted, "max_pending", "start", "true", "one too many")
	w.as("bob").ok("run", "true")
	w.receives(ids...)
	w.ok("run", "true")
}

func TestRevocation(t *testing.T) {
	f := newFleet(t)
	stolen := f.write("alice.creds", []byte(readFile(t, f.creds("alice"))))
	alice := f.machine("alice", stolen)
	bob := f.member("bob")
	id := alice.finished("echo kept")
	alice.inbox("--peek")
	dropped := make(chan struct{})
	conn, err := nats.Connect(f.URL, nats.UserCredentials(stolen), nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(dropped) }),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	check(t, err)
	defer conn.Close()

	before := readFile(t, f.path("fleet/accounts.conf"))
	f.fails(codec.NotFound, "no session carol", "fleet", "revoke", "fleet", "carol")
	f.ok("fleet", "revoke", "fleet", "alice")
	<-dropped
	thief := f.machine("alice", stolen)
	thief.fails(codec.PermissionDenied, "uthorization", "inbox")
	alice.fails(codec.PermissionDenied, "revoked", "start", "true", "its result has nowhere to go")
	bob.ok("run", "true")

	// A server that was down learns of the revocation from accounts.conf.
	bobs := bob.write("stolen.creds", []byte(readFile(t, f.path("fleet/bob.creds"))))
	f.nodes[0].process.kill()
	f.fails(codec.Unavailable, "could not be told", "fleet", "revoke", "fleet", "bob")
	f.nodes[0].run()
	f.nodes[0].process.kill()
	f.write("fleet/accounts.conf", []byte(before)) // which does not undo what it has been told
	f.nodes[0].run()
	thief.fails(codec.PermissionDenied, "uthorization", "inbox")
	f.machine("bob", bobs).fails(codec.PermissionDenied, "uthorization", "inbox")

	// New credentials lead to the same session.
	equal(t, f.member("alice").inbox("--wait_ms", "60000").Results[0].JobID, id)
}

func TestCredentialsAsPeopleSaveThem(t *testing.T) {
	f := newFleet(t)
	text := readFile(t, f.creds("alice"))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	check(t, err)
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "  \n\n  "), wide} {
		f.machine("alice", f.write("saved.creds", []byte(saved))).ok("session", "list")
	}
	f.machine("alice", f.write("saved.creds", []byte(text[:len(text)/2]))).fails(codec.InvalidArgument, "not a whole credentials file", "up")
	f.fails(codec.PermissionDenied, "--creds", "--server", f.URL, "up")
	f.fails(codec.InvalidArgument, "--server", "--creds", f.Operator, "up")
}

func TestPasswordAloneIsNotIdentity(t *testing.T) {
	t.Parallel()
	s := newServer(t, "-js", "-sd", t.TempDir(), "--user", "all", "--pass", "shared")
	w := anotherWorld(t, "JOBCAR_SERVER="+strings.Replace(s.url, "//", "//all:shared@", 1))
	w.fails(codec.PermissionDenied, "--trusted_bus", "up")
	w.ok("--trusted_bus", "run", "true")
}

func TestFleetFilesAreGuarded(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.NotFound, "fleet init", "fleet", "creds", "nowhere", "alice")
	for mention, flags := range map[string][]string{
		"at least 3": {"--node", "a"}, "HOST:PORT": {"--listen", `a"; include "x`}, "twice": {"--node", "a", "--node", "b", "--node", "A"},
		"not both": {"--listen", "a", "--node", "a"}, "together": {"--cert", "a"}, "control": {"--store", "a\nb"},
	} {
		w.fails(codec.InvalidArgument, mention, append([]string{"fleet", "init", "bad"}, flags...)...)
	}
	f := initFleet(w, "--store", `odd "quoted" $HOME \ é`)
	tooling(t, w.dir, nil, natsServer(t), "-t", "-c", f.Servers[0])
	w.fails(codec.InvalidArgument, "keys.json exists", "fleet", "init", "fleet")
	f.creds("alice")
	for mention, name := range map[string]string{"something else": "operator", "tell their files apart": "Alice", "holds '.'": "../x", "holds '*'": "a*"} {
		w.fails(codec.InvalidArgument, mention, "fleet", "creds", "fleet", name)
	}
	w.fails(codec.InvalidArgument, "holds '>'", "fleet", "creds", "fleet", "alice", "--serve", ">")
	for path := range filesUnder(t, w.path("fleet")) {
		stat, err := os.Stat(path)
		check(t, err)
		equal(t, stat.Mode().Perm(), 0o600)
	}
	w.write("fleet/keys.json", []byte(strings.Replace(readFile(t, w.path("fleet/keys.json")), `"v":1`, `"v":2`, 1)))
	w.fails(codec.Internal, "upgrade jobcar", "fleet", "creds", "fleet", "bob")
}

func TestPoolsRunnerCannotAnswerUnderAnotherAttempt(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	f.member("runner", "--serve", "gpu").ok("up", "--pool", "gpu")
	f.creds("mallory", "--serve", "gpu")
	g := alice.gate()
	id := alice.start(g.wait()+"; echo real", "--pool", "gpu")
	open := g.reached()

	conn := f.dial("mallory")
	forged := codec.Result{JobID: id, Epoch: 1, Runner: "mallory", Pool: "gpu", Attempts: 2, Status: codec.Completed, Cause: codec.Exited, Result: "forged"}
	_, err := conn.Request(subjects.Claim("gpu", "alice", id+"-2", "mallory"), marshal.Pack(object{"v": 1}), stepTimeout)
	check(t, err)
	behind := codec.Result{JobID: ids.NewSeries(ids.MessagePrefix).Next(), Runner: "mallory", Sender: &codec.Sender{From: "mallory"}}
	body := marshal.Pack(object{"v": 1, "owner": "alice", "epoch": 1, "runner": "mallory", "results": []codec.Result{forged, behind}})
	_, err = conn.Request(subjects.Result("alice", 1, "mallory", codec.RandomToken()), body, stepTimeout)
	check(t, err)
	equal(t, len(alice.receives().Messages), 1)
	open()
	equal(t, alice.receives(id).Results[0].Result, "real\n")
}
