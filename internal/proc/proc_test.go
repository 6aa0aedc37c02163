package proc

import (
	"bufio"
	"errors"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// start runs a script as a job would be, and returns it with the pids that it prints.
func start(t *testing.T, job, script string, pids int) (root ID, printed []ID) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Env = append(cmd.Environ(), JobVariable+"="+job, "TEST_BINARY="+os.Args[0])
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	root = Identify(cmd.Process.Pid)
	for lines := bufio.NewScanner(stdout); len(printed) < pids && lines.Scan(); {
		pid, _ := strconv.Atoi(lines.Text())
		printed = append(printed, Identify(pid))
	}
	t.Cleanup(func() {
		for _, p := range append(printed, root) {
			p.Signal(syscall.SIGKILL)
		}
		_ = cmd.Wait()
	})
	return root, printed
}

// Each prints its pid once it has become what it is.
const (
	sleeper  = `sh -c 'echo $$; exec sleep 600'`
	detached = `"$TEST_BINARY" setsid `
)

// TestMain lets the test binary stand in for setsid(1), which macOS lacks.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == "setsid" {
		log.Fatal(execInNewSession(os.Args[2:]))
	}
	os.Exit(m.Run())
}

func execInNewSession(argv []string) error {
	if _, err := syscall.Setsid(); err != nil {
		return err
	}
	path, err := exec.LookPath(argv[0])
	if err != nil {
		return err
	}
	return syscall.Exec(path, argv, os.Environ())
}

func TestEndTree(t *testing.T) {
	job := codec.RandomToken()
	root, tree := start(t, job, sleeper+" & "+
		detached+"env -i "+sleeper+" & "+ // known only as a descendant
		"(env -i "+sleeper+" &); "+ // only by its group
		"("+detached+sleeper+" &); "+ // only by its environment
		"(trap '' TERM; "+detached+"env -i "+sleeper+" &  wait) & "+ // needs SIGKILL
		"wait", 5)
	_, service := start(t, job, "exec env "+ServiceVariable+"=broker "+sleeper, 1)
	other, _ := start(t, codec.RandomToken(), "exec "+sleeper, 1)

	if left := EndTree(t.Context(), Job{ID: job, Root: root}, 200*time.Millisecond); left != 0 {
		t.Errorf("%d are left", left)
	}
	for i, p := range append(tree, root) {
		if p.Start == "" || p.Alive() {
			t.Errorf("process %d of the tree is %+v, alive: %v", i, p, p.Alive())
		}
	}
	if !service[0].Alive() || !other.Alive() {
		t.Error("a service, or another job, was ended")
	}
}

// A shell that outlives its child, if only for a moment, runs its next command.
func TestEndedTreeRunsNoFurtherCommand(t *testing.T) {
	const copies = 30 // each is one more chance of a wrong order
	for name, step := range map[string]string{
		"in sequence":     "(" + sleeper + "; : >>$NEXT) & ",
		"in a pipeline":   "sleep 600 | (sh -c 'echo $PPID'; read _; : >>$NEXT) & ",
		"deaf to SIGTERM": "(trap '' TERM; " + sleeper + "; : >>$NEXT) & ",
	} {
		t.Run(name, func(t *testing.T) {
			job := codec.RandomToken()
			next := filepath.Join(t.TempDir(), "next")
			t.Setenv("NEXT", next)
			root, _ := start(t, job, strings.Repeat(step, copies)+"wait", copies)
			if left := EndTree(t.Context(), Job{ID: job, Root: root}, 200*time.Millisecond); left != 0 {
				t.Errorf("%d are left", left)
			}
			if _, err := os.Stat(next); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a command ran after the stop: %v", err)
			}
		})
	}
}

func TestWaitersComeFirstWhenPIDsWrap(t *testing.T) {
	live := map[int]info{}
	for pid, parent := range map[int]int{32766: 1, 32767: 32766, 300: 32766, 301: 300} {
		live[pid] = info{ID: ID{PID: pid}, parent: parent}
	}
	var pids []int
	for _, p := range signalOrder(live) {
		pids = append(pids, p.PID)
	}
	if want := []int{32766, 300, 301, 32767}; !slices.Equal(pids, want) {
		t.Errorf("got %v, want %v", pids, want)
	}
}

func TestReusedPIDIsNeverSignalled(t *testing.T) {
	stranger, group := start(t, codec.RandomToken(), sleeper+" & wait", 1)
	earlier := ID{PID: stranger.PID, Start: "an earlier start"}
	earlier.Signal(syscall.SIGKILL)
	EndTree(t.Context(), Job{ID: codec.RandomToken(), Root: earlier}, time.Second)
	if earlier.Alive() || !stranger.Alive() || !group[0].Alive() {
		t.Error("a pid was taken for the process that once had it")
	}
}
