package cli

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/pool"
)

func poolCommands(d deps) *cobra.Command {
	withoutSidecar := func(ctx context.Context, b *bus.Bus, p *codec.PoolListParams) (*codec.PoolList, error) {
		return pool.Lister{Bus: b, Session: d.target.Session}.List(ctx, *p)
	}
	return group("pool", "Look at pools",
		inspect(d, codec.OpPoolList, "jobcar pool list\njobcar pool list --pool build --detail", poolsText, withoutSidecar))
}

func poolsText(list *codec.PoolList) string {
	if len(list.Pools) == 0 {
		return "no pools"
	}
	pools := [][]any{{"POOL", "QUEUED", "RUNNING", "RUNNERS", "OLDEST", "AGENTS"}}
	members := [][]any{{"POOL", "RUNNER", "RUNNING", "TAKES", "VERSION", "HOST"}}
	var note string
	for _, p := range list.Pools {
		queued := strconv.Itoa(p.Queued)
		if p.Partial {
			queued += "+"
			note = "+ counts this session's jobs only: it may not read the queue, and no runner answered\n"
		}
		oldest := "-"
		if p.Queued > 0 {
			oldest = durationText(p.OldestMS)
		}
		pools = append(pools, []any{p.Name, queued, p.Running, p.Runners, oldest, strings.Join(p.Agents, " ")})
		for _, m := range p.Members {
			members = append(members, []any{p.Name, m.Session, m.Running, takesText(m), m.Version, m.Host})
		}
	}
	if len(members) > 1 {
		return table(pools) + note + "\n" + table(members)
	}
	return table(pools) + note
}

// takesText says which jobs a runner takes.
func takesText(m codec.PoolMember) string {
	commands := "commands, " + strconv.Itoa(m.Slots) + " at once"
	switch {
	case m.Draining:
		return "nothing: draining"
	case m.Slots > 0 && m.Worker:
		return "tasks and " + commands
	case m.Slots > 0:
		return commands
	case m.Worker:
		return "tasks"
	}
	return "nothing"
}
