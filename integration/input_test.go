package integration

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
)

// answers types into a job, and waits for a line after that to match.
func (w *world) answers(id, pattern string, input ...string) {
	w.t.Helper()
	offset := reply[codec.InputReply](w, append([]string{"input", id}, input...)...).Offset
	got := reply[codec.WaitReply](w, "wait", id, "--pattern", pattern, "--offset", strconv.FormatInt(offset, 10))
	equal(w.t, []bool{*got.Matched, got.TimedOut}, []bool{true, false})
}

func TestInputIsNotTypedTwice(t *testing.T) {
	w := newWorld(t)
	id := w.start("cat", "--stdin")
	send := func(flags ...string) { w.ok(append([]string{"input", id}, flags...)...) }
	send("--text", "a", "--request_id", "first")
	w.kill("sidecar")
	send("--text", "a", "--request_id", "first")

	// The sidecar dies with the input sent, and not yet answered.
	w.arm(fault.InputSent)
	send("--text", "b")
	equal(t, w.fired(fault.InputSent), true)

	// Also when the first time has ended the job.
	send("--text", "c", "--eof", "--request_id", "last")
	equal(t, w.receives(id).Results[0].Result, "abc")
	send("--text", "c", "--eof", "--request_id", "last")
}

func TestUnreadInputBlocksNothing(t *testing.T) {
	w := newWorld(t)
	conn := w.bus()
	g := w.gate()
	id := w.start(g.wait()+"; wc -c", "--stdin")
	accepted := 0
	for text := strings.Repeat("x", 300_000); ; accepted += len(text) {
		if answer := raw(t, conn, "alice.alice.input", `{"job_id":%q,"text":%q}`, id, text); strings.Contains(answer, "error") {
			wantFailure(t, answer, codec.ResourceExhausted, "yet to read")
			break
		}
	}
	w.receives(w.finished("true"))
	w.ok("input", id, "--eof")
	g.open()
	equal(t, strings.TrimSpace(w.receives(id).Results[0].Result), strconv.Itoa(accepted))
}

func TestBackgroundAfter(t *testing.T) {
	onEitherRunner(t, func(w, _ *world, on ...string) {
		t := w.t
		g := w.gate()
		quick := reply[codec.StartReply](w, append([]string{"start", "true", "quick", "--background_after_ms", "60000"}, on...)...)
		equal(t, []bool{quick.Consumed, quick.Background}, []bool{true, false})
		slow := reply[codec.StartReply](w, append([]string{"start", g.wait(), "slow", "--background_after_ms", "20"}, on...)...)
		equal(t, []any{slow.Status, slow.Consumed, slow.Background, w.get(slow.JobID).Background}, []any{codec.Running, false, true, true})
		g.open()
		w.receives(slow.JobID)

		// A job that ends near the deadline is delivered once: in the reply, or through the inbox.
		for ms := range 12 {
			job := reply[codec.StartReply](w, append([]string{"start", "true", "either", "--background_after_ms", strconv.Itoa(1 + ms)}, on...)...)
			if !job.Consumed {
				w.receives(job.JobID)
			}
		}
		w.inboxIsEmpty()
	})
}

func TestSlowFollowerIsToldWhatItMissed(t *testing.T) {
	w := newWorld(t, "JOBCAR_MAX_OUTPUT=100000")
	flood := w.gate()
	read := w.gate()
	id := w.start("echo first; " + flood.wait() + "; seq 1000000")
	follower := w.spawnProgram("/bin/sh", "-c", "jobcar logs "+id+" --follow 2>&1 | { read line; echo $line; "+read.wait()+"; grep -E 'discarded|^1000000$'; }")
	follower.until("first")
	flood.open()
	w.receives(id) // while the follower reads nothing
	read.open()
	follower.until("bytes of output were discarded")
	follower.until("1000000")
}

// person is a command in a real terminal.
type person struct {
	t           *testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	mu          sync.Mutex
	seen        bytes.Buffer
}

func (w *world) atTerminal(args ...string) (p *person, unchanged func() bool) {
	w.t.Helper()
	p = &person{t: w.t, cmd: w.command(context.Background(), binary(), args...)}
	var err error
	p.master, p.tty, err = pty.Open()
	check(w.t, err)
	check(w.t, pty.Setsize(p.master, &pty.Winsize{Rows: 31, Cols: 91}))
	modes := func() term.State {
		state, err := term.GetState(int(p.master.Fd()))
		check(w.t, err)
		return *state
	}
	before := modes()
	p.cmd.Stdin = p.tty
	p.cmd.Stdout = p.tty
	p.cmd.Stderr = p.tty
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(w.t, p.cmd.Start())
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = p.master.WriteTo(p) })
	w.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		_ = p.tty.Close()
		reading.Wait()
		_ = p.master.Close()
	})
	return p, func() bool { return modes() == before }
}

func (p *person) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen.Write(data)
}

func (p *person) sees(text string) {
	p.t.Helper()
	eventually(p.t, "the terminal shows "+text, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return strings.Contains(p.seen.String(), text)
	})
}

func (p *person) types(text string) {
	p.t.Helper()
	_, err := p.master.WriteString(text)
	check(p.t, err)
}

func (p *person) exitStatus() int {
	_ = p.cmd.Wait()
	return p.cmd.ProcessState.ExitCode()
}

func TestAttach(t *testing.T) {
	onEitherRunner(t, func(w, _ *world, on ...string) {
		t := w.t
		id := w.start(`printf '\033[?1049;1h'; PS1='ready> ' exec bash --norc`, append(on, "--pty")...)
		w.ok("wait", id, "--pattern", "ready> ")
		w.fails(codec.InvalidArgument, "needs a terminal", "attach", id)

		p, unchanged := w.atTerminal("attach", id)
		p.sees("ready> ")
		p.sees("\x1b[?1049h\x1b[?1h") // as the job has had them since before
		equal(t, unchanged(), false)
		p.types("stty size\r")
		p.sees("31 91")
		p.types("until stty size | grep ' 70$'; do sleep 0.05; done\r")
		check(t, pty.Setsize(p.master, &pty.Winsize{Rows: 20, Cols: 70}))
		p.sees("20 70")
		w.kill("sidecar")
		p.types("echo $((6 * 7))th; sleep 300\r")
		p.sees("42th")
		p.types("\x03\x1d") // Ctrl-C is the job's
		equal(t, []any{p.exitStatus(), unchanged(), w.get(id).Status}, []any{0, true, codec.Running})
		p.sees("\x1b[?1049l\x1b[?1l")
		p.sees("detached")

		p, unchanged = w.atTerminal("attach", id)
		p.sees("42th")
		check(t, p.cmd.Process.Signal(syscall.SIGTERM))
		equal(t, []any{p.exitStatus(), unchanged()}, []any{143, true})

		p, unchanged = w.atTerminal("attach", id)
		p.sees("42th")
		w.ok("input", id, "--signal", "KILL")
		equal(t, []any{p.exitStatus(), unchanged()}, []any{0, true})
		p.sees("SIGKILL")
		w.receives(id) // attaching has consumed nothing
	})
}
