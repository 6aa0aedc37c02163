package server

import (
	"crypto/subtle"
	"net"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/local"
)

// ServeWrappedJobs is ServeSocket for the jobs that run under a wrapper. Such a job may be
// hostile, so it gets only its own session, and only with its token. It may start jobs
// although it is confined, because those run under the wrapper too.
func (s *Server) ServeWrappedJobs(listener net.Listener) *Socket {
	return s.serveSocket(listener, true)
}

// checkToken refuses a client of that socket that is not the job it claims to be.
func (s *Server) checkToken(hello local.Hello) error {
	rec, _ := s.cfg.Table.Get(hello.Session) // a job that is missing has no token
	if !rec.Wrapped() || subtle.ConstantTimeCompare([]byte(hello.Token), []byte(rec.WrapToken)) != 1 {
		return codec.PermissionDenied.Errorf("a job under a wrapper can act only as its own session")
	}
	return nil
}

// checkWrappedOp keeps a wrapped job from taking other callers' work from its runner's pools.
func checkWrappedOp(op string) error {
	if strings.HasPrefix(op, "work_") {
		return codec.PermissionDenied.Errorf("%s is refused for a job under a wrapper", op)
	}
	return nil
}
