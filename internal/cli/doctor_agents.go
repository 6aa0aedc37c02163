package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/proc"
)

// checkAgents lists the coding agents that can run here. Having none is no fault.
func (d doctor) checkAgents(context.Context) (string, error) {
	s, err := d.target.Settings()
	if err != nil {
		return "", err
	}
	list := func(path string) string { return cmp.Or(strings.Join(agent.Available(s.Agent, path), ", "), "none") }
	own := list(os.Getenv("PATH"))
	detail := "coding agents for --agent: " + own
	// A job that comes over the bus has the sidecar's PATH, not this command's.
	sidecar, _ := d.target.Dir().Sidecar().Holder()
	if path, known := proc.Environment(sidecar.PID)["PATH"]; known && list(path) != own {
		detail += "; for jobs that come over the bus: " + list(path)
	}
	return detail, nil
}
