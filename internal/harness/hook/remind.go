package hook

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/local"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// remindTimeout is how long a reminder waits for sidecars. One that is slower is left out.
	remindTimeout = time.Second
	// maxReminded is how many jobs, and how many daemons, a reminder names.
	maxReminded = 5
)

// remind tells a conversation of its own running jobs, and of the daemons that serve its
// project. If there are none, it prints nothing. It starts no service.
func (h *Hook) remind(ctx context.Context) error {
	target, err := local.Locate(h.Client.Home, h.Client.Session)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, remindTimeout)
	defer cancel()
	var found overview.Found
	if h.epoch != 0 {
		found.Search(ctx, overview.Query{Owner: target.Session}, target.Dir())
	}
	dir := h.event.Dir
	if dir == "" {
		dir, _ = os.Getwd() // without a directory there is no project
	}
	if filepath.IsAbs(dir) {
		found.Search(ctx, overview.Query{Under: overview.Project(dir), DaemonsOnly: true}, target.Home.Sessions()...)
	}
	text := reminder(found.Entries(), target.Session, h.epoch)
	switch {
	case text == "":
		return nil
	case h.Harness.Hooks.Plugin:
		message := map[string]any{"customType": "jobcar-reminder", "display": false, "attribution": "agent", "content": text}
		return h.print(map[string]any{"message": message})
	}
	return h.printSpecific("additionalContext", text)
}

// reminder words what runs, for one conversation of a session.
func reminder(entries []overview.Entry, session string, epoch uint64) string {
	var jobs, ownDaemons, otherDaemons []string
	for _, e := range entries {
		own := e.Owner == session
		switch {
		case e.Waiting():
		case e.IsDaemon() && own:
			ownDaemons = append(ownDaemons, describeDaemon(e)+" (yours)")
		case e.IsDaemon() && !e.Remote && e.Status != codec.Stopping:
			otherDaemons = append(otherDaemons, describeDaemon(e)+" (of session "+subjects.Name(e.Owner)+")")
		case own && e.Epoch == epoch:
			jobs = append(jobs, e.ID+" "+quote(e.Description))
		}
	}
	return strings.TrimSpace(reminderList("jobcar: your jobs that are still running; their results will come by themselves:", jobs) +
		reminderList("jobcar: daemons that are already running:", slices.Concat(ownDaemons, otherDaemons)))
}

func reminderList(heading string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	shown := lines[:min(len(lines), maxReminded)]
	text := heading + "\n- " + strings.Join(shown, "\n- ") + "\n"
	if rest := len(lines) - len(shown); rest > 0 {
		text += fmt.Sprintf("- and %d more, which `jobcar ps` lists\n", rest)
	}
	return text
}

func describeDaemon(e overview.Entry) string {
	text := e.ID + " " + quote(e.Description)
	if e.Daemon.URL != "" {
		text += " at " + quote(e.Daemon.URL)
	}
	return text
}

// quote marks text as somebody's own words, which can close no tag that a harness puts around a reminder.
func quote(text string) string {
	const maxChars = 120
	return strings.ReplaceAll(strconv.Quote(screen.Head(notice.Inline(text), maxChars)), "<", "&lt;")
}
