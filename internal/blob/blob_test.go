package blob_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"testing/iotest"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/subjects"
)

// pieceSize is what a server with the smallest max_payload leads to.
const pieceSize = 3 << 10

var outputs = blob.Outputs("alice", "runner", "job_1")

func smallPayload(o *server.Options) { o.MaxPayload = bus.MinPayload }

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func put(t *testing.T, s *blob.Store, place blob.Place, data []byte) blob.Ref {
	t.Helper()
	ref, err := s.Put(t.Context(), place, bytes.NewReader(data), blob.Options{Keep: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func get(ctx context.Context, s *blob.Store, place blob.Place, ref blob.Ref) ([]byte, error) {
	r, err := s.Open(ctx, place, ref)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	return io.ReadAll(r)
}

func wantBody(t *testing.T, s *blob.Store, place blob.Place, ref blob.Ref, want []byte) {
	t.Helper()
	if got, err := get(t.Context(), s, place, ref); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %d bytes that differ from the %d stored: %v", len(got), len(want), err)
	}
}

func wantNoBodies(t *testing.T, s *blob.Store) {
	t.Helper()
	if left, err := s.List(t.Context(), subjects.Places("alice")); err != nil || len(left) > 0 {
		t.Fatalf("left behind: %v, %v", left, err)
	}
}

func TestBodiesOfAnySizeAreReadFromAnyOffset(t *testing.T) {
	t.Parallel()
	s := blob.New(bustest.Open(t, bustest.StartServer(t, smallPayload)))
	random := rand.New(rand.NewPCG(1, 2))
	for _, size := range []int{0, 1, pieceSize - 1, pieceSize, pieceSize + 1, 2 * pieceSize, 40*pieceSize + 7} {
		data := randomBytes(size)
		ref := put(t, s, outputs, data)
		wantBody(t, s, outputs, ref, data)
		r, err := s.Open(t.Context(), outputs, ref)
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			from := random.IntN(size + 1)
			got := make([]byte, random.IntN(min(size-from, 5*pieceSize)+1))
			_, _ = r.Seek(int64(from), io.SeekStart)
			if _, err := io.ReadFull(r, got); err != nil || !bytes.Equal(got, data[from:from+len(got)]) {
				t.Fatalf("%d bytes from %d of %d differ: %v", len(got), from, size, err)
			}
		}
		_ = r.Close()
	}
}

func TestADamagedBodyIsNeverReadAsWhole(t *testing.T) {
	t.Parallel()
	b := bustest.Open(t, bustest.StartServer(t, smallPayload))
	s := blob.New(b)
	data := randomBytes(3 * pieceSize)
	for name, damage := range map[string]func(first *bus.Stored) bus.Write{
		"removed": func(*bus.Stored) bus.Write { return bus.Write{} },
		"bad bytes": func(first *bus.Stored) bus.Write {
			return bus.Write{Header: first.Header, Body: make([]byte, pieceSize)}
		},
		"swapped": func(first *bus.Stored) bus.Write { return bus.Write{Header: first.Header, Body: first.Data} },
	} {
		ref := put(t, s, outputs, data)
		first, err := b.Last(t.Context(), subjects.BodyStream, outputs.Piece(ref.Key, 0))
		if err != nil {
			t.Fatal(err)
		}
		write := damage(first)
		write.Subject = outputs.Piece(ref.Key, 1)
		if _, err := b.Store(t.Context(), write); err != nil {
			t.Fatal(err)
		}
		got, err := get(t.Context(), s, outputs, ref)
		if err == nil || len(got) == len(data) || name != "swapped" && len(got) != pieceSize {
			t.Errorf("%s: read %d bytes, with error %v", name, len(got), err)
		}
	}
}

func TestPutResumesWhereItStopped(t *testing.T) {
	t.Parallel()
	b := bustest.Open(t, bustest.StartServer(t, smallPayload))
	s := blob.New(b)
	data := randomBytes(30*pieceSize + 5)
	var stored blob.Ref
	options := blob.Options{Keep: time.Hour, Key: blob.NewKey(), Progress: func(ref blob.Ref) { stored = ref }}
	broken := io.MultiReader(bytes.NewReader(data[:25*pieceSize]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if _, err := s.Put(t.Context(), outputs, broken, options); !errors.Is(err, io.ErrUnexpectedEOF) || stored.Size == 0 {
		t.Fatalf("stored %d bytes, with error %v", stored.Size, err)
	}
	options = blob.Options{Keep: time.Hour, Resume: stored}
	for _, other := range [][]byte{randomBytes(31 * pieceSize), data[:pieceSize]} {
		if _, err := s.Put(t.Context(), outputs, bytes.NewReader(other), options); !errors.Is(err, blob.ErrChanged) {
			t.Fatalf("resumed with other bytes: %v", err)
		}
	}
	before := b.Conn.Stats().OutMsgs
	ref, err := s.Put(t.Context(), outputs, bytes.NewReader(data), options)
	if sent, want := b.Conn.Stats().OutMsgs-before, 31-uint64(stored.Size/pieceSize); err != nil || sent != want {
		t.Fatalf("sent %d pieces, not %d: %v", sent, want, err)
	}
	wantBody(t, s, outputs, ref, data)
}

func TestTransfersOutlastARestartOfTheServer(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	port := server.RANDOM_PORT
	configure := func(o *server.Options) {
		o.StoreDir = dir
		o.Port = port
	}
	srv := bustest.StartServer(t, smallPayload, configure)
	port = srv.Addr().(*net.TCPAddr).Port
	restart := func() {
		srv.Shutdown()
		srv.WaitForShutdown()
		srv = bustest.StartServer(t, smallPayload, configure)
	}
	s := blob.New(bustest.Open(t, srv, nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond)))
	data := randomBytes(60 * pieceSize)
	ref, err := s.Put(t.Context(), outputs, bytes.NewReader(data), blob.Options{Progress: func(ref blob.Ref) {
		if ref.Size == 20*pieceSize {
			restart()
		}
	}})
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.Open(t.Context(), outputs, ref)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Close() }()
	var got bytes.Buffer
	_, err1 := io.CopyN(&got, r, 20*pieceSize)
	restart()
	_, err2 := io.Copy(&got, r)
	if err1 != nil || err2 != nil || !bytes.Equal(got.Bytes(), data) {
		t.Fatalf("read %d bytes: %v, %v", got.Len(), err1, err2)
	}
}

func TestAFullServerRefusesABodyAndKeepsNoneOfIt(t *testing.T) {
	t.Parallel()
	s := blob.New(bustest.Open(t, bustest.StartServer(t, func(o *server.Options) { o.JetStreamMaxStore = 2 << 20 })))
	if _, err := s.Put(t.Context(), outputs, bytes.NewReader(make([]byte, 8<<20)), blob.Options{}); !errors.Is(err, bus.ErrFull) {
		t.Fatal(err)
	}
	wantNoBodies(t, s)
	put(t, s, outputs, []byte("there is room again"))
}

func TestPermissionsDecideWhoReadsWritesAndRemoves(t *testing.T) {
	t.Parallel()
	sessions := map[string]subjects.Permissions{
		"alice":  subjects.PermissionsOf("alice", []string{"gpu"}, nil),
		"bob":    subjects.PermissionsOf("bob", []string{"gpu"}, nil),
		"runner": subjects.PermissionsOf("runner", nil, nil),
		"gpu-1":  subjects.PermissionsOf("gpu-1", nil, []string{"gpu"}),
	}
	srv := bustest.StartServer(t, smallPayload, bustest.WithSessions(sessions))
	stores := map[string]*blob.Store{}
	for name := range sessions {
		stores[name] = blob.New(bustest.OpenAs(t, srv, name))
	}
	data := randomBytes(5 * pieceSize)
	for _, c := range []struct {
		place          blob.Place
		writer, reader string // besides alice
	}{
		{outputs, "runner", "alice"},
		{blob.RunnerInputs("alice", "runner"), "alice", "runner"},
		{blob.PoolInputs("alice", "gpu"), "alice", "gpu-1"},
	} {
		ref := put(t, stores[c.writer], c.place, data)
		for name, s := range stores {
			if name == "alice" || name == c.reader {
				wantBody(t, s, c.place, ref, data)
			} else if _, err := get(t.Context(), s, c.place, ref); !codec.PermissionDenied.Is(err) {
				t.Errorf("%s read %s: %v", name, c.place, err)
			}
			if name == "alice" || name == c.writer {
				continue
			}
			if _, err := s.Put(t.Context(), c.place, bytes.NewReader(data), blob.Options{Key: ref.Key}); !codec.PermissionDenied.Is(err) {
				t.Errorf("%s wrote to %s: %v", name, c.place, err)
			}
			if err := s.Remove(t.Context(), c.place, ref.Key); !codec.PermissionDenied.Is(err) {
				t.Errorf("%s removed from %s: %v", name, c.place, err)
			}
		}
		if err := stores["alice"].Remove(t.Context(), c.place, ref.Key); err != nil {
			t.Fatal(err)
		}
		if _, err := get(t.Context(), stores["alice"], c.place, ref); !codec.NotFound.Is(err) {
			t.Errorf("read a removed body: %v", err)
		}
	}
	wantNoBodies(t, stores["alice"])
}

func TestAFleetsServerRecoversFromABodyThatFillsIt(t *testing.T) {
	t.Parallel()
	sessions := map[string]subjects.Permissions{"alice": subjects.PermissionsOf("alice", nil, nil)}
	srv := bustest.StartServer(t, bustest.WithSessions(sessions), func(o *server.Options) { o.JetStreamMaxStore = 3 << 20 })
	s := blob.New(bustest.OpenAs(t, srv, "alice"))
	if _, err := s.Put(t.Context(), outputs, bytes.NewReader(make([]byte, 8<<20)), blob.Options{}); !errors.Is(err, bus.ErrFull) {
		t.Fatal(err)
	}
	wantNoBodies(t, s)
	put(t, s, outputs, make([]byte, 1<<20))
}
