package journal

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var entries = []string{"one", "", "three, which is longer"}

// written returns a journal's bytes, up to the end of its last entry.
func written(t testing.TB) []byte {
	path := filepath.Join(t.TempDir(), "journal")
	j, _, _, err := reopen(path)
	for _, payload := range slices.Concat([]string{"before the reset"}, entries) {
		if err == nil {
			err = j.Append([]byte(payload))
		}
		if err == nil && payload == "before the reset" {
			err = j.Reset()
		}
	}
	if err != nil || j.Close() != nil {
		t.Fatal(err)
	}
	file, _ := os.ReadFile(path)
	return file[:j.end]
}

func reopen(path string) (j *Journal, payloads []string, skipped int, err error) {
	if j, err = Open(path); err == nil {
		var gaps Gaps
		gaps, err = j.Replay(func(payload []byte) error {
			payloads = append(payloads, string(payload))
			return nil
		})
		skipped = gaps.Bytes
	}
	return j, payloads, skipped, err
}

// replay opens a journal with the given bytes, and checks that it can be added to.
func replay(t *testing.T, path string, file []byte) ([]string, int, error) {
	t.Helper()
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	j, payloads, skipped, err := reopen(path)
	defer func() { _ = j.file.Close() }()
	if err != nil {
		if kept, _ := os.ReadFile(path); !bytes.Equal(kept, file) {
			t.Fatal("a journal that could not be read was changed")
		}
		return nil, 0, err
	}
	if err := j.Append([]byte("next")); err != nil {
		t.Fatal(err)
	}
	again, after, _, err := reopen(path)
	_ = again.file.Close()
	if err != nil || !slices.Equal(after, append(slices.Clone(payloads), "next")) {
		t.Fatalf("%q became %q, %v", payloads, after, err)
	}
	return payloads, skipped, nil
}

func TestTornWriteLosesOnlyItself(t *testing.T) {
	file := written(t)
	path := filepath.Join(t.TempDir(), "journal")
	for cut := 0; cut <= len(file); cut++ {
		whole := 0
		for end := headerSize; whole < len(entries) && end+entryHeaderSize+len(entries[whole]) <= cut; whole++ {
			end += entryHeaderSize + len(entries[whole])
		}
		if got, skipped, err := replay(t, path, file[:cut]); err != nil || skipped != 0 || !slices.Equal(got, entries[:whole]) {
			t.Fatalf("cut at %d: %q, %d, %v", cut, got, skipped, err)
		}
	}
}

func TestDamageLosesOneEntryAtMost(t *testing.T) {
	file := written(t)
	path := filepath.Join(t.TempDir(), "journal")
	for at := range file {
		damaged := slices.Clone(file)
		damaged[at] ^= 0x10
		got, skipped, err := replay(t, path, damaged)
		inLast := at >= len(file)-entryHeaderSize-len(entries[2])
		if at < headerSize && !slices.Equal(got, entries) || at >= headerSize && (len(got) != 2 || skipped == 0 != inLast) {
			t.Fatalf("damage at %d: %q, %d, %v", at, got, skipped, err)
		}
	}
}

func TestFileThatWasNeverSyncedOpens(t *testing.T) {
	file := written(t)
	path := filepath.Join(t.TempDir(), "journal")
	for kept := range headerSize {
		torn := make([]byte, growthStep)
		copy(torn, file[:kept])
		if got, _, err := replay(t, path, torn); err != nil || len(got) != 0 {
			t.Fatalf("with %d bytes and then zeros: %q, %v", kept, got, err)
		}
	}
	clear(file[:headerSize])
	if got, _, err := replay(t, path, file); err != nil || !slices.Equal(got, entries) {
		t.Fatalf("with a header of zeros: %q, %v", got, err)
	}
}

func TestFailedSyncLastsUntilReopen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j, _, _, err := reopen(path)
	if err != nil || j.Append([]byte("dropped")) != nil {
		t.Fatal(err)
	}
	// A pipe cannot be synced, so standing in for the file it fails one sync.
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = reader.Close()
		_ = writer.Close()
	}()
	file := j.file
	j.file = writer
	first := j.Sync()
	j.file = file
	if first == nil || j.Sync() == nil || j.Append([]byte("more")) == nil || j.Reset() == nil {
		t.Fatalf("the journal went on after %v", first)
	}
	if err := errors.Join(j.Reopen(), j.Append([]byte("after")), j.Close()); err != nil {
		t.Fatal(err)
	}
	j, got, _, err := reopen(path)
	if err != nil || j.Close() != nil || !slices.Equal(got, []string{"after"}) {
		t.Fatalf("%q, %v", got, err)
	}
}

func TestNewerVersionIsRefused(t *testing.T) {
	file := written(t)
	order.PutUint32(file[4:], version+1)
	order.PutUint32(file[16:], crc32.ChecksumIEEE(file[:16]))
	if _, _, err := replay(t, filepath.Join(t.TempDir(), "journal"), file); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

func FuzzReplay(f *testing.F) {
	f.Add(written(f))
	path := filepath.Join(f.TempDir(), "journal")
	f.Fuzz(func(t *testing.T, file []byte) { _, _, _ = replay(t, path, file) })
}
