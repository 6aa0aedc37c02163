package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/proc"
)

// pidRole is a service that writes its pid to each connection. Its Spec can make it fail instead.
const pidRole Role = "pid"

func TestMain(m *testing.M) {
	Define(pidRole, servePID)
	goleak.VerifyTestMain(m)
}

func servePID(ctx context.Context, p Process) error {
	if len(p.Spec) > 0 {
		return errors.New(string(p.Spec))
	}
	lock, err := p.Slot.Acquire(ctx, HandoverTimeout)
	if err != nil {
		return err
	}
	defer lock.Release()
	context.AfterFunc(ctx, func() { _ = lock.Close() })
	p.Ready()
	for {
		conn, err := Accept(lock)
		if err != nil {
			return ctx.Err()
		}
		_, _ = fmt.Fprint(conn, os.Getpid())
		_ = conn.Close()
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newSlot returns a slot whose path is too long for a socket's address.
func newSlot(t *testing.T) Slot {
	slot := Slot{Dir: filepath.Join(t.TempDir(), strings.Repeat("d", 110)), Role: pidRole}
	check(t, os.Mkdir(slot.Dir, 0o700))
	return slot
}

// ensure returns the process that serves the slot, and kills it when the test ends.
func ensure(t *testing.T, slot Slot) proc.ID {
	conn, err := Launch{Slot: slot}.Ensure(t.Context())
	if err != nil {
		t.Error(err)
		return proc.ID{}
	}
	defer func() { _ = conn.Close() }()
	text, _ := io.ReadAll(conn)
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		t.Error(err)
	}
	id := proc.Identify(pid)
	t.Cleanup(func() { id.Signal(syscall.SIGKILL) })
	return id
}

func awaitExit(t *testing.T, id proc.ID) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check(t, proc.Until(ctx, func() bool { return !id.Alive() }))
}

func TestConcurrentLaunchersShareOneService(t *testing.T) {
	slot := newSlot(t)
	reached := make([]proc.ID, 8)
	var launchers sync.WaitGroup
	for i := range reached {
		launchers.Go(func() { reached[i] = ensure(t, slot) })
	}
	launchers.Wait()
	holder, alive := slot.Holder()
	for _, id := range reached {
		if !alive || id != holder {
			t.Errorf("reached %v, but the holder is %v", id, holder)
		}
	}
	if orphans := Orphans(filepath.Dir(slot.Dir)); len(orphans) > 0 {
		t.Errorf("more were launched: %v", orphans)
	}
}

func TestKilledServiceIsReplaced(t *testing.T) {
	slot := newSlot(t)
	first := ensure(t, slot)
	first.Signal(syscall.SIGKILL)
	awaitExit(t, first)
	if holder, alive := slot.Holder(); alive || holder != first {
		t.Errorf("the holder is %v, alive: %v", holder, alive)
	}
	if second := ensure(t, slot); !second.Alive() {
		t.Error("no new service is running")
	}
}

func TestLauncherGetsTheServicesError(t *testing.T) {
	_, err := Launch{Slot: newSlot(t), Spec: []byte("no such luck")}.Ensure(t.Context())
	if err == nil || !strings.Contains(err.Error(), "no such luck") {
		t.Errorf("got %v", err)
	}
}

func TestRemovedFilesAreRestored(t *testing.T) {
	slot := newSlot(t)
	first := ensure(t, slot)
	for _, file := range []string{"sock", "lock"} {
		check(t, os.Remove(slot.Path(file)))
		reached := ensure(t, slot)
		if holder, _ := slot.Holder(); reached != first || holder != first {
			t.Errorf("without its %s, reached %v and the holder is %v; want %v", file, reached, holder, first)
		}
	}
}

func TestServiceExitsWhenItsDirectoryMoves(t *testing.T) {
	slot := newSlot(t)
	id := ensure(t, slot)
	check(t, os.Rename(slot.Dir, slot.Dir+".moved"))
	Orphan{ID: id}.Recheck()
	awaitExit(t, id)
}

func TestCopiedSlotHasNoHolder(t *testing.T) {
	original := newSlot(t)
	ensure(t, original)
	record, err := os.ReadFile(original.Path("lock"))
	check(t, err)
	copied := newSlot(t)
	check(t, os.WriteFile(copied.Path("lock"), record, 0o600))
	if holder, alive := copied.Holder(); alive || holder.PID != 0 {
		t.Errorf("the copy is held by %v", holder)
	}
	lock, err := copied.Acquire(t.Context(), 0)
	check(t, err)
	defer lock.Release()
	if !lock.Copied {
		t.Error("the copy was not recognised")
	}
}

func TestCancelledLockLeavesTheFileFree(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	held, err := Lock(t.Context(), path)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := Lock(ctx, path); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("locking a held file: %v", err)
	}
	check(t, held.Close())
	ctx, cancel = context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	held, err = Lock(ctx, path)
	check(t, err)
	check(t, held.Close())
}
