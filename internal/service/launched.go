package service

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// launchedService describes this process, if it was launched as a service.
type launchedService struct {
	slot   Slot
	log    *slog.Logger
	cancel context.CancelFunc       // cancels the context of its Main
	lock   atomic.Pointer[SlotLock] // nil until it has acquired its slot
}

// launched stays zero in any other process.
var launched launchedService

// start returns the context for the service's Main, which SIGTERM and SIGINT cancel.
func (s *launchedService) start(slot Slot, log *slog.Logger) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	s.slot = slot
	s.log = log
	s.cancel = cancel
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	go func() { // ends with the process
		<-signals
		s.inPlace() // if the home has gone, this calls onDisplaced before any normal shutdown begins
		cancel()
	}()
	return ctx
}

// inPlace returns false if this process is a service whose directory has been removed, moved or replaced.
func (s *launchedService) inPlace() bool {
	lock := s.lock.Load()
	return lock == nil || lock.InPlace()
}

// onDisplaced ends the service. A broker exits at once, because a normal shutdown
// would write to its old paths, where there may now be a new home. It loses
// nothing by that, as it syncs every write.
func (s *launchedService) onDisplaced() {
	s.log.Error("leaving", "error", ErrDisplaced)
	if s.slot.Role == Broker {
		os.Exit(1)
	}
	s.cancel()
}
