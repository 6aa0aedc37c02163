package proc

import (
	"os/exec"
	"slices"
	"testing"
)

func TestEnvironmentIsReadWhileAProcessExecs(t *testing.T) {
	const again = `exec /bin/sh -c "$AGAIN"`
	cmd := exec.Command("/bin/sh", "-c", again)
	cmd.Env = []string{"AGAIN=" + again, "MARK=1"}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it reports the kill
	}()
	const reads = 2000
	missed := 0
	for range reads {
		if !slices.Contains(environment(cmd.Process.Pid), "MARK=1") {
			missed++
		}
	}
	if missed > 0 {
		t.Errorf("%d of %d reads lacked the variable", missed, reads)
	}
}
