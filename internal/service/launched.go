package service

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/jobcar/jobcar/internal/proc"
)

// launchedService is this process, if it was launched to be a service.
type launchedService struct {
	slot    Slot
	log     *slog.Logger
	end     context.CancelFunc
	tenancy atomic.Pointer[SlotLock]
}

var launched launchedService

// begin returns the context of the service's Main.
func (s *launchedService) begin(slot Slot, log *slog.Logger) context.Context {
	ctx, end := context.WithCancel(context.Background())
	s.slot = slot
	s.log = log
	s.end = end
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, syscall.SIGTERM, syscall.SIGINT)
	go func() { // it ends with the process
		<-asked
		s.inPlace() // a displaced service leaves in another way
		end()
	}()
	return ctx
}

// inPlace reports false if this process is a service that has been displaced.
func (s *launchedService) inPlace() bool {
	t := s.tenancy.Load()
	return t == nil || t.InPlace()
}

// displaced ends the service. A broker that shut down in good order would write
// to its old paths, where there may be a new home. It has synced all it needs.
func (s *launchedService) displaced() {
	s.log.Error("leaving", "error", ErrDisplaced)
	if s.slot.Role == Broker {
		os.Exit(1)
	}
	s.end()
}

// Orphan is a service that does not hold the slot that it was launched for.
type Orphan struct {
	proc.ID
	Slot Slot
}

// Orphans returns the services of slots under dir that are displaced, or still starting.
func Orphans(dir string) (strays []Orphan) {
	for _, p := range proc.Services() {
		if len(p.Args) != 4 || p.Args[1] != "service" || !strings.HasPrefix(p.Args[3], dir+string(filepath.Separator)) {
			continue
		}
		slot := Slot{Dir: p.Args[3], Role: Role(p.Args[2])}
		if holder, _ := slot.Holder(); holder != p.ID {
			strays = append(strays, Orphan{p.ID, slot})
		}
	}
	return strays
}

// Alert has the service check its place at once.
func (s Orphan) Alert() { s.Signal(checkSignal) }
