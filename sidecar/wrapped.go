package sidecar

import (
	"os"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/server"
)

// serveWrappedJobs opens the socket of the jobs that run under a wrapper, or returns nil
// if there can be none. Such jobs may still be running once the setting is gone.
func (s *Sidecar) serveWrappedJobs(requests *server.Server) (*server.Socket, error) {
	slot := s.dir.WrappedJobs()
	if _, err := os.Stat(slot.Dir); os.IsNotExist(err) && s.cfg.Settings.Wrap == "" {
		return nil, nil
	}
	if err := home.MakeDir(slot.Dir); err != nil {
		return nil, err
	}
	listener, err := slot.Listen()
	if err != nil {
		return nil, err
	}
	return requests.ServeWrappedJobs(listener), nil
}
