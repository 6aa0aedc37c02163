package group

import "github.com/jobcar/jobcar/internal/session"

// resumedJob is an ended job whose agent's conversation a member continues.
type resumedJob struct {
	ID     string `json:"id"`
	Runner string `json:"runner"`
}

// findResumed looks up the jobs that members resume. That decides where those members run,
// so it must precede their check and the choice of their ids.
func (c *Coordinator) findResumed(s *session.Session, m *members) {
	for i, j := range m.jobs {
		if j.Resume == "" {
			continue
		}
		req := m.request(i, s)
		if c.cfg.Starter.RouteAgent(&req) != nil {
			continue // the check reports it
		}
		if m.Resumed == nil {
			m.Resumed = map[int]resumedJob{}
		}
		m.Resumed[i] = resumedJob{ID: req.Resume, Runner: req.On}
	}
	m.directResumes()
}

// directResumes sends each member that resumes a job to that job's runner.
func (m *members) directResumes() {
	for i := range m.jobs {
		if earlier, found := m.Resumed[i]; found {
			j := &m.jobs[i]
			j.Resume = earlier.ID
			j.On = earlier.Runner
			j.Pool = ""
			j.QueueTimeoutMS = 0
		}
	}
}
