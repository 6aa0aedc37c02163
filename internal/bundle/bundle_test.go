package bundle

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var limits = &settings.Settings{MaxInputs: 100, MaxFiles: 5}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func archiveOf(t testing.TB, headers ...tar.Header) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range headers {
		must(t, w.WriteHeader(&header))
		_, err := w.Write(make([]byte, header.Size))
		must(t, err)
	}
	must(t, w.Close())
	return archive.Bytes()
}

func TestAFolderKeepsItsLinksEmptyFoldersAndTimes(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	long := strings.Repeat("é", 100)
	then := time.Now().Add(-time.Hour).Truncate(time.Second)
	must(t, os.MkdirAll(filepath.Join(from, "real", "empty"), 0o700))
	must(t, os.WriteFile(filepath.Join(from, "real", long), []byte("text"), 0o400))
	must(t, os.Chtimes(filepath.Join(from, "real", long), then, then))
	must(t, os.Symlink(long, filepath.Join(from, "real", "link")))
	must(t, os.Symlink("real", filepath.Join(from, "named")))

	var b Bundle
	must(t, b.AddPath(filepath.Join(from, "named")))
	must(t, b.AddPath(filepath.Join(from, "named")+"/"))
	archive := b.Pack()
	must(t, Unpack(archive, to, limits))
	must(t, archive.Close())

	target, err := os.Readlink(filepath.Join(to, "named", "link"))
	must(t, err)
	stat, err := os.Stat(filepath.Join(to, "named", "link"))
	must(t, err)
	must(t, os.Remove(filepath.Join(to, "named", "empty")))
	if target != long || stat.Size() != 4 || b.Size != 4 || !stat.ModTime().Equal(then) {
		t.Errorf("a link to %q, of %d bytes from %v; %d bytes counted", target, stat.Size(), stat.ModTime(), b.Size)
	}
}

func badArchives(t testing.TB) map[string][]byte {
	link := tar.Header{Typeflag: tar.TypeSymlink, Name: "up", Linkname: ".."}
	return map[string][]byte{
		"leads outside":  archiveOf(t, tar.Header{Name: "a/../../x"}),
		`"up/x"`:         archiveOf(t, link, tar.Header{Name: "up/x"}),
		"exists":         archiveOf(t, tar.Header{Typeflag: tar.TypeSymlink, Name: "a", Linkname: "../x"}, tar.Header{Name: "a"}),
		"not a file":     archiveOf(t, tar.Header{Typeflag: tar.TypeFifo, Name: "a"}),
		"max_inputs":     archiveOf(t, tar.Header{Name: "a", Size: 60}, tar.Header{Name: "b", Size: 41}),
		"max_files":      archiveOf(t, link, tar.Header{Name: "a"}, tar.Header{Name: "b"}, tar.Header{Name: "c"}, tar.Header{Name: "d"}, tar.Header{Name: "e"}),
		"unexpected EOF": archiveOf(t, tar.Header{Name: "a", Size: 60})[:550],
	}
}

// unpackInside unpacks an archive, and fails the test if anything is written beside the target.
func unpackInside(t *testing.T, archive []byte) error {
	parent := t.TempDir()
	must(t, os.Mkdir(filepath.Join(parent, "target"), 0o700))
	err := Unpack(bytes.NewReader(archive), filepath.Join(parent, "target"), limits)
	if entries, _ := os.ReadDir(parent); len(entries) != 1 {
		t.Errorf("the target's parent has %v", entries)
	}
	return err
}

func TestABadArchiveIsRefused(t *testing.T) {
	for mention, archive := range badArchives(t) {
		if err := unpackInside(t, archive); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want an error with %s", err, mention)
		}
	}
}

func FuzzUnpackStaysInside(f *testing.F) {
	for _, archive := range badArchives(f) {
		f.Add(archive)
	}
	f.Fuzz(func(t *testing.T, archive []byte) { _ = unpackInside(t, archive) })
}
