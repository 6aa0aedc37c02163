package runner

import (
	"fmt"
	"strings"

	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/store"
)

// unfinishedWork describes what a job that is ending leaves undone in its own
// session. Without this, its owner would take "completed" for all of the work.
func (r *renderer) unfinishedWork(parent job.Record) (notes []string) {
	if !parent.Hosted {
		return nil
	}
	children, err := r.table.ListAll(parent.ID, store.AllStatuses, store.Daemons)
	if err != nil {
		return []string{"the jobs that it started cannot be listed: " + err.Error()}
	}
	var active, unread []job.Record
	for _, child := range children {
		switch {
		case !child.Ended():
			active = append(active, child)
		case !child.IsDaemon() && child.ConsumedAt == 0:
			unread = append(unread, child)
		}
	}
	if len(active) > 0 {
		notes = append(notes, "it ended before jobs that it had started, so they were cancelled: "+nameJobs(active))
	}
	if len(unread) > 0 {
		notes = append(notes, "it left the results of its own jobs unread: "+nameJobs(unread))
	}
	if messages := r.inboxes.UnreadMessages(parent.ID); messages > 0 {
		notes = append(notes, fmt.Sprintf("it left messages unread: %d", messages))
	}
	return notes
}

// nameJobs names the first few jobs, and counts the rest.
func nameJobs(recs []job.Record) string {
	const maxNamed, maxChars = 5, 60
	var names []string
	for _, rec := range recs[:min(len(recs), maxNamed)] {
		about := screen.Head(screen.Line(rec.Description), maxChars)
		if rec.Ended() {
			about += ", " + string(rec.Status)
		}
		names = append(names, fmt.Sprintf("%s (%s)", rec.ID, about))
	}
	if len(recs) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(recs)-maxNamed))
	}
	return strings.Join(names, ", ")
}
