package runner

import (
	"fmt"
	"math"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// unfinishedWork describes what a job that is ending leaves undone in its own
// session. Without this, its owner would take "completed" for all of the work.
func (r *Runner) unfinishedWork(parent store.Record) (notes []string) {
	if !parent.Hosted {
		return nil
	}
	var running, unread []store.Record
	for _, list := range []string{store.AllStatuses, store.Daemons} {
		children, _, err := r.store.List(parent.ID, list, codec.Paging{Limit: math.MaxInt})
		if err != nil {
			return []string{"the jobs that it started cannot be listed: " + err.Error()}
		}
		for _, child := range children {
			switch {
			case !child.Status.Ended():
				running = append(running, child)
			case child.Daemon == nil && child.ConsumedAt == 0:
				unread = append(unread, child)
			}
		}
	}
	if len(running) > 0 {
		notes = append(notes, "it ended before jobs that it had started, so they were cancelled: "+nameJobs(running))
	}
	if len(unread) > 0 {
		notes = append(notes, "it left the results of its own jobs unread: "+nameJobs(unread))
	}
	if messages := r.cfg.UnreadMessages(parent.ID); messages > 0 {
		notes = append(notes, fmt.Sprintf("it left messages unread: %d", messages))
	}
	return notes
}

// nameJobs names the first few jobs, and counts the rest.
func nameJobs(jobs []store.Record) string {
	const maxNamed, maxChars = 5, 60
	var names []string
	for _, job := range jobs[:min(len(jobs), maxNamed)] {
		about := screen.Head(screen.Line(job.Description), maxChars)
		if job.Status.Ended() {
			about += ", " + string(job.Status)
		}
		names = append(names, fmt.Sprintf("%s (%s)", job.ID, about))
	}
	if len(jobs) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(jobs)-maxNamed))
	}
	return strings.Join(names, ", ")
}
