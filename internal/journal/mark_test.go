package journal

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"
)

func TestSyncToSyncsOnlyWhatIsNot(t *testing.T) {
	j, err := Open(filepath.Join(t.TempDir(), "journal"))
	if err != nil {
		t.Fatal(err)
	}
	var entries []string
	replay := func() error {
		_, err := j.Replay(func(payload []byte) error {
			entries = append(entries, string(payload))
			return nil
		})
		return err
	}
	long := string(make([]byte, 4<<10))
	err = errors.Join(replay(), j.Append([]byte("one"), []byte(long), []byte("three")))
	synced := j.Mark()
	if err = errors.Join(err, j.Sync(), j.Append([]byte("four")), replay()); err != nil || !slices.Equal(entries, []string{"one", long, "three", "four"}) {
		t.Fatalf("read %.10q: %v", entries, err)
	}
	_ = j.file.Close() // so that a sync shows, by failing
	if err := j.SyncTo(synced); err != nil {
		t.Error("synced again:", err)
	}
	if j.SyncTo(j.Mark()) == nil {
		t.Error("the last entry was not synced")
	}
}
