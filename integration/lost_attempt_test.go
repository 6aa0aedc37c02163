package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/sidecar/client"
)

func TestPendingEventsAndMessagesGoWithTheirLostAttempt(t *testing.T) {
	t.Parallel()
	for runner, where := range map[string][]string{"alice": nil, "runner": {"--on", "runner"}} {
		t.Run(runner, func(t *testing.T) {
			w := newWorld(t)
			w.as("runner").ok("up", "--allow", w.session)
			g := w.gate()
			script := fmt.Sprintf(`echo try $JOBCAR_ATTEMPT; %s hub send --to alice --message "from $JOBCAR_ATTEMPT" >/dev/null; test $JOBCAR_ATTEMPT = 2 || %s`, binary(), g.wait())
			id := w.start(script, append(where, "--max_attempts", "2", "--notify_on", "try")...)
			g.reached()
			eventually(t, "both are pending", func() bool {
				batch := w.inbox("--peek")
				return len(batch.Events) == 1 && len(batch.Messages) == 1
			})
			w.as(runner).kill("keeper")
			w.awaitEnd(id)
			var texts []string
			for ended := false; !ended; {
				batch := w.inbox("--wait_ms", "60000")
				equal(t, batch.Empty(), false)
				texts = append(texts, fmt.Sprint(batch.Events, batch.Messages))
				ended = len(batch.Results) > 0
			}
			contains(t, fmt.Sprint(texts), "try 2", "from 2")
			lacks(t, fmt.Sprint(texts), "try 1", "from 1")
		})
	}
}

// lostAttempt is a pool job of alice's. The runner "first" has gone silent during its first
// attempt, and its second runs on "second". Each waits at a gate, and then prints "late" or "good".
type lostAttempt struct {
	fleet                *testFleet
	owner                *world
	id                   string
	silent               proc.ID // the first runner's sidecar
	openLate, openSecond func()
}

func newLostAttempt(t *testing.T, flags ...string) *lostAttempt {
	t.Helper()
	f := newFleet(t)
	alice := f.member("alice", "--submit", "gpu")
	first := f.member("first", "--serve", "gpu")
	alice.ok("up", "--lost_after", "3s")
	first.ok("up", "--pool", "gpu", "--absent_after", "1s")
	late, second := alice.gate(), alice.gate()
	script := fmt.Sprintf("if test $JOBCAR_ATTEMPT = 1; then %s; echo late; else %s; echo good; fi", late.wait(), second.wait())
	l := &lostAttempt{fleet: f, owner: alice}
	l.id = alice.start(script, append(flags, "--pool", "gpu", "--max_attempts", "2")...)
	l.openLate = late.reached()
	eventually(t, "its owner knows its runner", func() bool { return alice.get(l.id).Status == codec.Running })
	l.silent = first.suspendSidecar()
	f.member("second", "--serve", "gpu").ok("up", "--pool", "gpu")
	l.openSecond = second.reached()
	return l
}

// endAsDeadLetter lets the first runner come back and end its attempt, and waits for the dead
// letter that it writes. The owner must be away.
func (l *lostAttempt) endAsDeadLetter(t *testing.T) {
	t.Helper()
	operator := l.fleet.dial("operator")
	letters, err := operator.SubscribeSync("jobcar.dead.>")
	check(t, err)
	check(t, operator.Flush())
	// Its keeper replaces it. If it only woke, it might read its owner's word that the attempt
	// is over after the attempt's end, and would then write no dead letter.
	l.silent.Signal(syscall.SIGKILL)
	l.openLate()
	_, err = letters.NextMsg(stepTimeout)
	check(t, err)
}

// suspendSidecar stops the session's sidecar with SIGSTOP, until the test ends at the latest.
func (w *world) suspendSidecar() proc.ID {
	w.t.Helper()
	sidecar := w.service("sidecar")
	sidecar.Signal(syscall.SIGSTOP)
	w.t.Cleanup(func() { sidecar.Signal(syscall.SIGCONT) })
	return sidecar
}

func TestDeadLetterOfALostAttemptDoesNotCountAfterAMove(t *testing.T) {
	l := newLostAttempt(t)
	l.owner.start("true", "--pool", "gpu", "--after", l.id) // once this is in the ledger, so is the second attempt
	l.owner.loseMachine()
	l.endAsDeadLetter(t)

	moved := l.fleet.member("alice", "--submit", "gpu")
	moved.ok("up")
	eventually(t, "the dead letter is gone", func() bool { return len(moved.dead()) == 0 })
	equal(t, moved.get(l.id).Status.Ended(), false)
	l.openSecond()
	moved.ok("wait", l.id, "--peek")
	moved.kill("sidecar") // the next one must not take the pending result for a missing one
	result := reply[codec.WaitReply](moved, "wait", l.id).Result
	equal(t, []any{result.Runner, result.Attempts}, []any{"second", 2})
	report, _ := moved.try("doctor")
	lacks(t, report, "found damaged")
}

// cable carries connections to a server, and can be pulled out.
type cable struct {
	url string

	mu     sync.Mutex
	pulled bool
	conns  []net.Conn
}

func newCable(t *testing.T, serverURL string) *cable {
	t.Helper()
	server, err := url.Parse(serverURL)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	c := &cable{url: "nats://" + listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		c.setPulled(true)
	})
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			c.connect(near, server.Host)
		}
	}()
	return c
}

func (c *cable) connect(near net.Conn, address string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.pulled {
		if far, err := net.Dial("tcp", address); err == nil {
			c.conns = append(c.conns, near, far)
			go func() { _, _ = io.Copy(near, far) }()
			go func() { _, _ = io.Copy(far, near) }()
			return
		}
	}
	_ = near.Close()
}

func (c *cable) setPulled(pulled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pulled = pulled
	for _, conn := range c.conns {
		_ = conn.Close()
	}
}

func TestWorkerThatWasCutOffIsToldThatItsFinishIsLate(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice", "--submit", "sums")
	link := newCable(t, f.URL)
	worker := f.member("worker", "--serve", "sums").with("JOBCAR_SERVER=" + link.url)
	c := worker.client()
	id := reply[codec.StartReply](alice, "start", "--input", "7", "--pool", "sums", "--background").ID
	_, err := client.Call(t.Context(), c, codec.OpWorkTake, codec.WorkTakeParams{Pool: "sums", WaitMS: 60_000, LeaseMS: 3000})
	check(t, err)
	beatUntil := func(what string, done func() bool) {
		var beating sync.WaitGroup
		defer beating.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		beating.Go(func() {
			for ; ctx.Err() == nil; think(ctx, 100*time.Millisecond) {
				_, _ = client.Call(ctx, c, codec.OpWorkBeat, codec.WorkBeatParams{IDs: []string{id}}) // a failure shows at the finish
			}
		})
		eventually(t, what, done)
	}
	link.setPulled(true)
	beatUntil("the owner calls it lost", func() bool { return alice.get(id).Status == codec.Failed })
	link.setPulled(false)
	beatUntil("the worker's sidecar is back", func() bool {
		_, err := alice.try("logs", id)
		return err == nil
	})
	_, err = client.Call(t.Context(), c, codec.OpWorkFinish, codec.WorkFinishParams{Finish: codec.Finish{JobID: id, Data: "49"}})
	equal(t, codec.NotFound.Is(err), true)
	contains(t, err.Error(), "its owner")
	equal(t, alice.receives(id).Results[0].Cause, codec.Lost)
}

func TestDownStopsTheJobsThatWait(t *testing.T) {
	w := newWorld(t)
	between := w.start("false", retryFailed("50")...)
	blocked := w.start("true", "--after", w.start("true", "--pool", "nobody"))
	eventually(t, "it waits for its next attempt", func() bool { return w.get(between).RetryAt != 0 })
	w.ok("down")
	for _, id := range []string{between, blocked} {
		equal(t, codec.OrZero(w.get(id).Cause), codec.Stopped)
	}
}
