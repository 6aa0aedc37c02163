package proc

import (
	"time"

	"golang.org/x/sys/unix"
)

// HasLeftovers reports whether any process of a job is still running after its
// root has been reaped. The root was started age ago. isOtherRoot recognises the
// roots of other jobs, whose Unix sessions are skipped.
//
// It is called for every job, so it reads as few processes as it can.
func HasLeftovers(job Job, age time.Duration, isOtherRoot func(pid int) bool) bool {
	for _, pid := range startedSince(job.Root.PID, age) {
		session, err := unix.Getsid(pid)
		if err != nil || session != job.Root.PID && isOtherRoot(session) {
			continue
		}
		p, found := stat(pid)
		if !found || p.zombie || startedBefore(p.ID, job.Root) {
			continue
		}
		p.readMarkers()
		if !p.service && (session == job.Root.PID || p.group == job.Root.PID || job.hasMarker(p)) {
			return true
		}
	}
	return false
}
