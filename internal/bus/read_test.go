package bus_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/bus/bustest"
	"github.com/jobcar/jobcar/subjects"
)

func TestScanVisitsGenuineMatchesInOrder(t *testing.T) {
	onBothBuses(t, func(t *testing.T, b *bus.Bus) {
		expectScan(t, b, 0)
		first := put(t, b, owner, "one")
		put(t, b, "bob", "another session's")
		_, err := b.Store(t.Context(), bus.Write{Subject: subjects.Result(owner, 1, owner, "json"), Body: []byte(`{"text":"a server's reply"}`)})
		check(t, err)
		last := put(t, b, owner, "two")

		expectScan(t, b, 0, "one", "two")
		expectScan(t, b, first.Sequence, "two")
		expectScan(t, b, last.Sequence)
	})
}

func TestScanStopsAtTheFirstError(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	put(t, b, owner, "one")
	put(t, b, owner, "two")
	errStop := errors.New("stop")
	visits := 0
	err := b.Scan(t.Context(), results, subjects.Results(owner), 0, func(*bus.Stored) error {
		visits++
		return errStop
	})
	if !errors.Is(err, errStop) || visits != 1 {
		t.Fatalf("got %v after %d visits", err, visits)
	}
}

func TestLongScanAnswersFlowControl(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	var want []string
	for i := range 16 { // 8 MiB, which is more than the server sends without an answer
		want = append(want, strconv.Itoa(i)+strings.Repeat("x", 512<<10))
		put(t, b, owner, want[i])
	}
	expectScan(t, b, 0, want...)
}

func TestReadFromADeletedStream(t *testing.T) {
	b := bustest.Open(t, bustest.StartServer(t))
	check(t, b.JetStream().DeleteStream(t.Context(), string(results)))
	if _, err := b.Last(t.Context(), results, subjects.Results(owner)); !errors.Is(err, bus.ErrGone) {
		t.Fatalf("got %v", err)
	}
}
