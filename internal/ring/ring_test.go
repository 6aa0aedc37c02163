package ring

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// stream returns n bytes of an endless output, from offset. Its period divides no ring.
func stream(offset int64, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte((offset + int64(i)) % 251)
	}
	return data
}

func TestReadsWhatWasWritten(t *testing.T) {
	const capacity = 100_000
	random := rand.New(rand.NewPCG(4, 4))
	path := filepath.Join(t.TempDir(), "ring")
	w := NewWriter(path, capacity)
	for range 100 {
		offset := random.Int64N(w.Size() + 10)
		limit := random.Int64N(2 * capacity)
		earliest := max(0, w.Size()-capacity)
		from := min(max(offset, earliest), w.Size())
		want := stream(from, int(min(limit, w.Size()-from)))
		got, err := Read(path, offset, limit)
		if err != nil || !bytes.Equal(got.Data, want) || got.Size != w.Size() || got.Earliest != earliest || got.NextOffset != from+int64(len(want)) {
			t.Fatalf("at size %d, %d bytes from %d: %d bytes up to %d, %v", w.Size(), limit, offset, len(got.Data), got.NextOffset, err)
		}
		if _, err := w.Write(stream(w.Size(), random.IntN(1<<random.IntN(20)))); err != nil {
			t.Fatal(err)
		}
	}
	if stat, err := os.Stat(path); err != nil || w.Close() != nil || stat.Size() > headerSize+capacity+slack {
		t.Errorf("the file has %d bytes", stat.Size())
	}
}

func TestReaderNeverSeesOverwrittenBytes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ring")
	w := NewWriter(path, 1<<20)
	done := make(chan error)
	go func() {
		var err error
		for piece := stream(0, 251*1000); err == nil && w.Size() < 1<<30; {
			_, err = w.Write(piece)
		}
		done <- err
	}()
	for expected := stream(0, 1<<20+251); ; {
		got, err := Read(path, 0, math.MaxInt64)
		if from := got.NextOffset - int64(len(got.Data)); err != nil || !bytes.HasPrefix(expected[from%251:], got.Data) {
			t.Errorf("bytes from %d are wrong (%v, %v)", from, err, <-done)
			return
		}
		select {
		case err := <-done:
			if err != nil || w.Close() != nil {
				t.Error(err)
			}
			return
		default:
		}
	}
}

func TestRingCutShortGivesWhatIsLeft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ring")
	w := NewWriter(path, 100)
	if _, err := w.Write([]byte("kept, lost")); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	sum := Checksum(path)
	if !sum.Matches(path) || os.Truncate(path, headerSize+4) != nil || sum.Matches(path) {
		t.Errorf("%+v does not tell the whole ring from the cut one", sum)
	}
	if got, err := Read(path, 0, math.MaxInt64); err != nil || string(got.Data) != "kept" {
		t.Errorf("%q, %v", got.Data, err)
	}
}

func FuzzRead(f *testing.F) {
	path := filepath.Join(f.TempDir(), "ring")
	w := NewWriter(path, 8)
	_, _ = w.Write([]byte("hello, world"))
	whole, _ := os.ReadFile(path)
	f.Add(whole, uint16(0))
	f.Add(whole[:35], uint16(5))
	f.Fuzz(func(t *testing.T, file []byte, offset uint16) {
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := Read(path, int64(offset), math.MaxInt64); err == nil && (len(got.Data) > len(file) || got.NextOffset > got.Size) {
			t.Fatalf("got %+v", got)
		}
	})
}
