package sidecar

import (
	"context"
	"os"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/server"
)

// serveWrappedJobs opens the socket of the jobs that run under a wrapper. It also does so
// once the setting is gone, since such jobs may still be running.
func (s *Sidecar) serveWrappedJobs(ctx context.Context, requests *server.Server) error {
	slot := s.dir.WrappedJobs()
	if _, err := os.Stat(slot.Dir); os.IsNotExist(err) && s.cfg.Settings.Wrap == "" {
		return nil
	}
	if err := home.MakeDir(slot.Dir); err != nil {
		return err
	}
	listener, err := slot.Listen()
	if err != nil {
		return err
	}
	socket := requests.ServeWrappedJobs(listener)
	s.onClose(func() {
		socket.Close(false)
		s.tasks.Cancel()
		socket.Wait()
	})
	return nil
}
