package proc

import (
	"bufio"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// start runs a script as a job would be, and returns it with the pids that it prints.
func start(t *testing.T, job, script string, pids int) (root ID, printed []ID) {
	t.Helper()
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Env, cmd.SysProcAttr = append(cmd.Environ(), JobVariable+"="+job), &syscall.SysProcAttr{Setsid: true}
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
	detached = `perl -MPOSIX -e 'setsid; exec @ARGV' `
)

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

	if left := EndTree(t.Context(), job, root, 200*time.Millisecond); left != 0 {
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

func TestReusedPIDIsNeverSignalled(t *testing.T) {
	stranger, group := start(t, codec.RandomToken(), sleeper+" & wait", 1)
	earlier := ID{PID: stranger.PID, Start: "an earlier start"}
	earlier.Signal(syscall.SIGKILL)
	EndTree(t.Context(), codec.RandomToken(), earlier, time.Second)
	if earlier.Alive() || !stranger.Alive() || !group[0].Alive() {
		t.Error("a pid was taken for the process that once had it")
	}
}
