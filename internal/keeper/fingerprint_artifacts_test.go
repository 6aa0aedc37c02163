package keeper

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jobcar/jobcar/internal/home"
)

func TestFingerprintNoticesANestedArtifactThatLostItsBytes(t *testing.T) {
	files := home.Session(t.TempDir()).Job("job_a")
	path := filepath.Join(files.Scratch(home.ArtifactsDir), "deep", "a")
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("text")
	taken := takeFingerprint(files, true)
	if !taken.matches(files) {
		t.Error("it does not match the files that it was taken of")
	}
	write("")
	if taken.matches(files) {
		t.Error("it matches an emptied file")
	}
}
