package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// HasLeftovers reports whether a process of the job is running, now that its root,
// which was started age ago, has been reaped. It is called for every job, so it
// looks at as few processes as it can. Those in the session of a root for which
// otherRoot is true are another job's.
func HasLeftovers(job Job, age time.Duration, otherRoot func(pid int) bool) bool {
	for _, pid := range startedSince(job.Root.PID, age) {
		session, err := unix.Getsid(pid)
		if err != nil || session != job.Root.PID && otherRoot(session) {
			continue
		}
		p, exists := stat(pid)
		if !exists || p.zombie || startedBefore(p.ID, job.Root) {
			continue
		}
		p.readEnvironment(environment(pid))
		if !p.service && (session == job.Root.PID || job.marks(p)) {
			return true
		}
	}
	return false
}
