package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/confine"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// isPerson reports whether the command may look at every session of the home: no
// session is named, no harness is calling, and it is in no job or sandbox.
func (d deps) isPerson() bool {
	return !d.flags.namesSession() && d.conn.shell == nil && os.Getenv(proc.JobVariable) == "" && confine.Check() == nil
}

type psFlags struct {
	All   bool `json:"all" help:"in every directory, and not only under this repository or directory"`
	Limit int  `json:"limit" default:"100" help:"the most waiting results to list for each session"`
}

func psCommand(d deps) *cobra.Command {
	return command("ps", "List what runs, and results that wait, across sessions", "jobcar ps\njobcar ps --all", func(ctx context.Context, f *psFlags) error {
		found, err := d.findWork(ctx, f)
		if err != nil {
			return err
		}
		list := &codec.PsList{Jobs: []codec.PsJob{}, HasMore: found.More, Unreadable: found.Unreadable}
		for _, e := range found.Entries() {
			age := max(0, time.Now().UnixMilli()-e.Since())
			list.Jobs = append(list.Jobs, codec.PsJob{Job: e.View(), AgeMS: age, Waiting: e.Waiting(), Live: e.Live})
		}
		return show(d.out, list, func(list *codec.PsList) string { return psTable(list, d.isPerson() && !f.All) })
	})
}

// findWork returns the jobs that the caller may see.
func (d deps) findWork(ctx context.Context, f *psFlags) (*overview.Found, error) {
	found := &overview.Found{}
	sessions := d.target.Home.Sessions()
	if d.isPerson() && f.All {
		found.Search(ctx, overview.Query{Waiting: f.Limit}, sessions...)
		return found, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("cannot tell which project this is: %v", err)
	}
	project := overview.Project(dir)
	if d.isPerson() {
		found.Search(ctx, overview.Query{Under: project, Waiting: f.Limit}, sessions...)
		return found, nil
	}
	found.Search(ctx, overview.Query{Owner: d.target.Session, Waiting: f.Limit}, d.target.Dir())
	found.Search(ctx, overview.Query{Under: project, DaemonsOnly: true}, sessions...)
	return found, nil
}

func psTable(list *codec.PsList, allShowsMore bool) string {
	rows := [][]any{{"ID", "STATUS", "AGE", "SESSION", "URL", "DIRECTORY", "DESCRIPTION"}}
	for _, j := range list.Jobs {
		status := string(j.Status)
		if j.Waiting {
			status += ", unread"
		}
		rows = append(rows, []any{j.ID, status, ageText(j.AgeMS), optional(j.SessionID), optional(j.DaemonURL), screen.ShortPath(j.WorkingDir), j.Description})
	}
	text := table(rows)
	if len(list.Jobs) == 0 {
		text = "nothing runs, and no result waits\n"
		if allShowsMore {
			text = "nothing runs or waits under this directory; `jobcar ps --all` looks in every one\n"
		}
	}
	if list.HasMore {
		text += "more results wait; a higher --limit lists them\n"
	}
	for _, name := range slices.Sorted(maps.Keys(list.Unreadable)) {
		text += screen.Line(fmt.Sprintf("cannot read session %s: %s", name, list.Unreadable[name])) + "\n"
	}
	return text
}

// ageText gives a time in its largest unit.
func ageText(ms int64) string {
	const day = 24 * time.Hour
	switch d := time.Duration(ms) * time.Millisecond; {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	default:
		return fmt.Sprintf("%dd", d/day)
	}
}

// withPsHint makes an empty list point a person to the work that is elsewhere.
func (d deps) withPsHint(human func(*codec.JobList) string) func(*codec.JobList) string {
	return func(list *codec.JobList) string {
		text := human(list)
		if len(list.Jobs) > 0 || !d.isPerson() {
			return text
		}
		var found overview.Found
		found.Search(context.Background(), overview.Query{Waiting: 1}, d.target.Home.Sessions()...)
		if slices.ContainsFunc(found.Entries(), func(e overview.Entry) bool { return e.Owner != d.target.Session || e.IsDaemon() }) {
			text += " in this session; `jobcar ps --all` shows the jobs and daemons of every session"
		}
		return text
	}
}

// commandsAcrossSessions are those for which a person's full id works in any session.
var commandsAcrossSessions = []string{"get", "logs", "output", "why", "stop", "attach", "status"}

// followJobID points a person's command at the session that has the job which it names.
func (d deps) followJobID(cmd *cobra.Command, args []string) {
	flag := cmd.Flag("job_id")
	if flag == nil || !slices.Contains(commandsAcrossSessions, cmd.Name()) {
		return
	}
	var id string
	if param, ok := flag.Value.(paramValue); ok && flag.Changed {
		id = param.field.String()
	} else if len(args) > 0 {
		id = args[0]
	}
	if !ids.IsJob(id) || !d.isPerson() {
		return
	}
	e, found := overview.Locate(cmd.Context(), d.target.Home, d.target.Dir(), id)
	if !found || subjects.CheckName(e.Store) != nil {
		return
	}
	d.target.Session = e.Store
	d.target.Runner = e.Store
	d.conn.asOperator = e.Owner != e.Store
}
