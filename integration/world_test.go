package integration

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fault"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
)

// stepTimeout is how long any one step may take before its test fails.
const stepTimeout = 90 * time.Second

// world is a temporary home, and the session and environment in which a test runs jobcar on it.
type world struct {
	t         *testing.T
	dir, home string
	session   string
	program   string // the jobcar binary that it runs
	env       []string
	within    []string // a command that runs the rest of its arguments, as in a namespace
}

func newWorld(t *testing.T, env ...string) *world {
	t.Helper()
	t.Parallel()
	return anotherWorld(t, env...)
}

// anotherWorld returns one more home for a test that is already parallel. It stands for a second machine.
func anotherWorld(t *testing.T, env ...string) *world {
	t.Helper()
	dir := t.TempDir()
	return worldAt(t, dir, filepath.Join(dir, "home"), env...)
}

func worldAt(t *testing.T, dir, home string, env ...string) *world {
	t.Helper()
	w := &world{t: t, dir: dir, home: home, session: "alice", program: binary()}
	w.env = append(baseEnv(dir, home), env...)
	check(t, os.Mkdir(w.path("faults"), 0o700))
	t.Cleanup(func() {
		check(t, os.RemoveAll(w.path("faults")))
		w.ok("down")
		checkLogs(t, home)
	})
	return w
}

func baseEnv(dir, home string) []string {
	return []string{
		"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + dir, "JOBCAR_HOME=" + home,
		fault.DirVariable + "=" + filepath.Join(dir, "faults"), "GORACE=atexit_sleep_ms=0",
	}
}

func checkLogs(t *testing.T, home string) {
	t.Helper()
	for path, text := range filesUnder(t, home) {
		if !strings.HasSuffix(path, ".log") || len(text) == 0 {
			continue
		}
		for _, sign := range []string{"DATA RACE", "panic", "fatal error"} {
			if bytes.Contains(text, []byte(sign)) {
				t.Errorf("%s has %q", path, sign)
			}
		}
		if t.Failed() {
			t.Logf("%s:\n%s", path, text[max(0, len(text)-6000):])
		}
	}
}

func filesUnder(t *testing.T, dir string) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path], _ = os.ReadFile(path) // it may have just gone
		}
		return nil
	}))
	return files
}

func (w *world) as(session string) *world {
	other := *w
	other.session = session
	return &other
}

func (w *world) with(env ...string) *world {
	other := *w
	other.env = slices.Concat(w.env, env)
	return &other
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }

func (w *world) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	argv := slices.Concat(w.within, []string{program}, args)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = w.dir
	cmd.Env = slices.Concat(w.env, []string{"JOBCAR_SESSION=" + w.session})
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// try runs jobcar, and returns its stdout. It may be called from any goroutine.
func (w *world) try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := w.command(ctx, w.program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("jobcar %.200q: %w\n%.2000s%s", args, err, out, &stderr)
	}
	return string(out), err
}

func (w *world) ok(args ...string) string {
	w.t.Helper()
	out, err := w.try(args...)
	check(w.t, err)
	return out
}

// reply runs jobcar, and decodes what it prints.
func reply[T any](w *world, args ...string) T {
	w.t.Helper()
	return decode[T](w.t, w.ok(args...))
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %.2000s", err, text)
	}
	return v
}

func (w *world) fails(code codec.Code, mention string, args ...string) {
	w.t.Helper()
	out, err := w.try(args...)
	if err == nil {
		w.t.Fatalf("jobcar %.200q worked: %.500s", args, out)
	}
	wantFailure(w.t, out, code, mention)
}

func wantFailure(t *testing.T, body string, code codec.Code, mention string) {
	t.Helper()
	if got := codec.OrZero(decode[codec.Failure](t, body).Error); got.Code != code || !strings.Contains(got.Message, mention) {
		t.Fatalf("got %.500s, want %s mentioning %q", body, code, mention)
	}
}

// start starts a background job.
func (w *world) start(command string, flags ...string) string {
	w.t.Helper()
	return reply[codec.StartReply](w, append([]string{"start", "--background", "--command", command, "--description", "a test job"}, flags...)...).JobID
}

// finished runs a background job to its end, and consumes nothing.
func (w *world) finished(command string, flags ...string) string {
	w.t.Helper()
	id := w.start(command, flags...)
	w.awaitEnd(id)
	return id
}

func (w *world) awaitEnd(id string) {
	w.t.Helper()
	w.ok("logs", id, "--follow", "--lines", "0")
}

func (w *world) get(id string) codec.Job {
	w.t.Helper()
	return reply[codec.Job](w, "get", id)
}

func (w *world) inbox(flags ...string) codec.Batch {
	w.t.Helper()
	return reply[codec.Batch](w, append([]string{"inbox"}, flags...)...)
}

// receives waits for a batch, which must be of exactly these jobs.
func (w *world) receives(ids ...string) codec.Batch {
	w.t.Helper()
	batch := w.inbox("--wait_ms", "60000")
	equal(w.t, jobsOf(batch), ids)
	return batch
}

func (w *world) inboxIsEmpty() {
	w.t.Helper()
	equal(w.t, w.ok("inbox"), `{"results":[]}`+"\n")
}

// dead returns the reason of each dead letter, by job.
func (w *world) dead(flags ...string) map[string]codec.Reason {
	w.t.Helper()
	reasons := map[string]codec.Reason{}
	for _, d := range reply[codec.DeadList](w, append([]string{"dead", "list", "--limit", "1000"}, flags...)...).DeadLetters {
		reasons[d.JobID] = d.Reason
	}
	return reasons
}

func (w *world) history(id string) (events []string) {
	w.t.Helper()
	for _, step := range reply[codec.History](w, "why", id).Events {
		events = append(events, step.Event)
	}
	return events
}

func jobsOf(batch codec.Batch) (ids []string) {
	for _, r := range batch.Results {
		ids = append(ids, r.JobID)
	}
	return ids
}

type status map[string]*struct {
	PID int
	URL string
}

// service returns the running broker, sidecar or keeper; if there is none, the ID is not alive.
func (w *world) service(role string) proc.ID {
	w.t.Helper()
	if p := reply[status](w, "status")[role]; p != nil {
		return proc.Identify(p.PID)
	}
	return proc.ID{}
}

// kill kills services together: none of them gets to see another die.
func (w *world) kill(roles ...string) {
	w.t.Helper()
	var victims []proc.ID
	for _, role := range roles {
		if victims = append(victims, w.service(role)); !victims[len(victims)-1].Alive() {
			w.t.Fatalf("the %s is not running", role)
		}
	}
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, victim := range victims {
			victim.Signal(signal)
		}
	}
	eventually(w.t, "the victims die", func() bool { return !slices.ContainsFunc(victims, proc.ID.Alive) })
}

// arm makes the next process that reaches the fault point kill itself.
func (w *world) arm(point fault.Point) {
	w.t.Helper()
	check(w.t, os.WriteFile(w.path("faults/"+string(point)), nil, 0o600))
}

func (w *world) fired(point fault.Point) bool {
	_, err := os.Stat(w.path("faults/" + string(point)))
	return errors.Is(err, fs.ErrNotExist)
}

// gate is a FIFO at which a shell command waits for the test.
type gate struct {
	t    *testing.T
	path string
}

func (w *world) gate() gate {
	w.t.Helper()
	g := gate{w.t, w.path("gate-" + codec.RandomToken())}
	check(w.t, syscall.Mkfifo(g.path, 0o600))
	return g
}

// wait is the shell command that blocks until the gate opens.
func (g gate) wait() string { return "cat '" + g.path + "'" }

// reached returns once a command is at the gate, with the function that lets it continue.
func (g gate) reached() (open func()) {
	g.t.Helper()
	var file *os.File
	eventually(g.t, "a job reaches its gate", func() bool {
		file, _ = os.OpenFile(g.path, os.O_WRONLY|syscall.O_NONBLOCK, 0) // fails until it has a reader
		return file != nil
	})
	g.t.Cleanup(func() { _ = file.Close() })
	return func() { _ = file.Close() }
}

func (g gate) open() {
	g.t.Helper()
	g.reached()()
}

// process is a command that runs beside the test.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines chan string
	done  chan struct{}
}

func (w *world) spawn(args ...string) *process {
	w.t.Helper()
	return w.spawnProgram(w.program, args...)
}

func (w *world) spawnProgram(program string, args ...string) *process {
	w.t.Helper()
	p := &process{t: w.t, cmd: w.command(context.Background(), program, args...), lines: make(chan string, 4096), done: make(chan struct{})}
	reader, writer, err := os.Pipe()
	check(w.t, err)
	p.cmd.Stdout = writer
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(w.t, errors.Join(p.cmd.Start(), writer.Close()))
	go func() {
		defer close(p.lines)
		scanner := bufio.NewScanner(reader)
		for scanner.Buffer(nil, 16<<20); scanner.Scan(); {
			p.lines <- scanner.Text()
		}
	}()
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait()
	}()
	w.t.Cleanup(func() {
		p.kill()
		_ = reader.Close()
		for range p.lines {
		}
	})
	return p
}

func (p *process) line() string {
	p.t.Helper()
	select {
	case line, open := <-p.lines:
		if open {
			return line
		}
		p.t.Fatalf("%q ended without another line", p.cmd.Args)
	case <-time.After(stepTimeout):
		p.t.Fatalf("%q printed no line", p.cmd.Args)
	}
	return ""
}

// until returns the first line that holds text.
func (p *process) until(text string) string {
	p.t.Helper()
	for {
		if line := p.line(); strings.Contains(line, text) {
			return line
		}
	}
}

func (p *process) exitStatus() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(stepTimeout):
		p.t.Fatalf("%q did not end", p.cmd.Args)
	}
	return p.cmd.ProcessState.ExitCode()
}

// kill ends the process and its own group.
func (p *process) kill() {
	select {
	case <-p.done:
	default:
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.done
	}
}

// eventually polls until done returns true. Use it only where there is no event to wait on,
// such as the exit of a process that is not the test's child.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	if proc.Until(ctx, done) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %.2000s\nwant %.2000s", marshal.JSON.Encode(got), marshal.JSON.Encode(want))
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%.3000s", part, text)
		}
	}
}

func lacks(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%q is in:\n%.3000s", part, text)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}
