package background

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStopWaitsAndRefusesLaterWork(t *testing.T) {
	g := NewGroup(slog.New(slog.DiscardHandler))
	var finished, late atomic.Bool
	g.Go(func() {
		<-g.Context().Done()
		finished.Store(true)
	})
	g.Stop()
	if !finished.Load() {
		t.Error("Stop returned before the goroutine had")
	}
	g.Go(func() { late.Store(true) })
	g.Stop()
	if late.Load() {
		t.Error("work ran after Stop")
	}
}

func TestRetryEndsWithSuccessOrTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGroup(slog.New(slog.DiscardHandler))
		defer g.Stop()
		attempts := 0
		err := g.Retry("count", func() error {
			attempts++
			if attempts < 100 {
				return errors.New("not yet")
			}
			return nil
		})
		if err != nil || attempts != 100 {
			t.Errorf("%d attempts, %v", attempts, err)
		}
		time.AfterFunc(time.Hour, g.Cancel)
		if err := g.Retry("fail", func() error { return errors.New("never") }); err == nil || g.Sleep(time.Hour) {
			t.Error("a cancelled group went on")
		}
	})
}

func TestActivityIsIdleOnlyAtZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewActivity()
		a.Add(+2)
		idle := a.Idle()
		a.Add(-1)
		time.Sleep(time.Minute)
		select {
		case <-idle:
			t.Fatal("idle with work in progress")
		default:
		}
		a.Add(-1)
		<-idle
		time.Sleep(time.Second)
		if got := a.IdleFor(); got != time.Second {
			t.Errorf("idle for %s", got)
		}
	})
}
