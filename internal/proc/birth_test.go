package proc

import (
	"os/exec"
	"testing"
)

func TestSpawnedAgreesWithTheProcessTable(t *testing.T) {
	for range 100 {
		cmd := exec.Command("true")
		id, err := Spawned(func() (int, error) {
			if err := cmd.Start(); err != nil {
				return 0, err
			}
			return cmd.Process.Pid, nil
		})
		if err != nil {
			t.Fatal(err)
		}
		want := Identify(cmd.Process.Pid)
		if err := cmd.Wait(); err != nil || id != want {
			t.Fatalf("got %v, and the table says %v: %v", id, want, err)
		}
	}
}
