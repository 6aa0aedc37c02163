package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
)

const exampleDaemon = "dmn_k3v7q2mxw5ta1"

func daemonCommands(d deps) []*cobra.Command {
	daemon := group("daemon", "Run servers and watchers",
		call(d, codec.OpDaemonStart, "jobcar daemon start 'npm run dev' 'serve the app'\n"+
			"jobcar daemon start 'tsc --watch' 'check the types' --ready_log 'Watching for' --restart on-failure", daemonStarted),
		query(d, codec.OpDaemonList, "jobcar daemon list", daemonTable, func(p *codec.Paging) *codec.DaemonList {
			return &codec.DaemonList{Daemons: []codec.Job{}, Page: p.Page(0, 0)}
		}),
		query(d, codec.OpDaemonStatus, "jobcar daemon status "+exampleDaemon, jobSheet, nil),
		query(d, codec.OpDaemonWait, "jobcar daemon wait "+exampleDaemon+" 'compiled in'", func(r *codec.DaemonWaitReply) string {
			return waitText(&codec.WaitReply{Job: r.Job, TimedOut: r.TimedOut, Match: r.Match}, false)
		}, nil),
		call(d, codec.OpDaemonStop, "jobcar daemon stop "+exampleDaemon, stopText),
		call(d, codec.OpDaemonRestart, "jobcar daemon restart "+exampleDaemon, daemonStarted))
	return []*cobra.Command{
		daemon,
		call(d, codec.OpInput, "jobcar input "+exampleID+" --text yes --keys Enter\njobcar input "+exampleDaemon+" --signal HUP", func(r *codec.InputReply) string {
			return fmt.Sprintf("sent; `jobcar output %s --offset %d` shows what follows", r.JobID, r.Offset)
		}),
		call(d, codec.OpWatch, "jobcar watch "+exampleDaemon+" --pattern 'error|FAIL'\njobcar watch "+exampleID+" --quiet_ms 60000\njobcar watch "+exampleID+" --off", func(r *codec.WatchReply) string {
			if !r.Watching {
				return r.JobID + " is no longer watched"
			}
			return "watching " + r.JobID + "; its events come to `jobcar inbox`"
		}),
		command("attach", "Take over a job's terminal, until "+detachKeyName, "jobcar attach "+exampleID, jobCommands{d}.attach),
	}
}

func daemonStarted(d *codec.DaemonReply) string {
	text := daemonState(d)
	if d.Reused {
		text += "\nit was already running, so nothing was started"
	}
	for _, other := range d.AlsoRunning {
		text += "\nsession " + other.SessionID + " runs the same daemon, " + other.ID
		if other.DaemonURL != "" {
			text += ", at " + other.DaemonURL
		}
	}
	return text
}

func daemonState(d *codec.DaemonReply) string {
	switch {
	case d.Status.Ended():
		return fmt.Sprintf("%s; `jobcar logs %s` shows its output", endText(&d.Job, false, codec.Taken{}), d.ID)
	case d.DaemonURL != nil:
		return d.ID + " is ready at " + *d.DaemonURL
	case codec.OrZero(d.DaemonReady):
		return d.ID + " is ready"
	case d.Detail != nil:
		return d.ID + " is not ready: " + *d.Detail
	}
	return d.ID + " has started; `jobcar inbox` will say when it is ready"
}

func daemonTable(list *codec.DaemonList) string {
	return paged("daemons", list.Page, list.Daemons, []any{"ID", "STATUS", "URL", "RESTARTS", "TIME", "DESCRIPTION"}, func(d codec.Job) []any {
		return []any{d.ID, d.Status, optional(d.DaemonURL), optional(d.DaemonRestarts), elapsed(&d), d.Description}
	})
}
