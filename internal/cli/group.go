package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
)

func groupCommands(d deps) *cobra.Command {
	start := call(d, codec.OpGroupStart,
		"jobcar group start tests --jobs shards.jsonl --max_duration 10m\n"+
			`printf '{"args":["%s"]}\n' eu us asia | jobcar group start mirrors --jobs - --command ./fetch.sh --until first_success`, groupStartedText)
	start.Long = start.Short + ".\n\nEach line of FILE is a JSON object with the parameters of `jobcar start`. The flags for those\n" +
		"parameters are the defaults of every line. If any line is refused, nothing starts."
	start.Flags().Lookup("request_id").Usage = "a key that makes a repeat return the same group and run nothing"
	for _, name := range []string{"background", "background_after", "background_after_ms"} { // every member is in the background
		_ = start.Flags().MarkHidden(name)
	}
	return group("group", "Run many jobs, and be told once when they are done",
		start,
		consume(d, codec.OpGroupWait, "jobcar group wait tests --timeout 30m", groupWaitText),
		query(d, codec.OpGroupShow, "jobcar group show tests", groupText, nil),
		call(d, codec.OpGroupStop, "jobcar group stop tests", groupText))
}

func groupStartedText(r *codec.GroupStartReply) string {
	jobs := "its job"
	if len(r.JobIDs) > 1 {
		jobs = fmt.Sprintf("%d jobs", len(r.JobIDs))
	}
	return fmt.Sprintf("group %s has started %s\n`jobcar group wait %[1]s` takes the results, and `jobcar list --group %[1]s` lists the jobs", r.Group, jobs)
}

func groupText(g *codec.GroupStatus) string {
	counts := fmt.Sprintf("%d completed, %d failed, %d cancelled, of %d", g.Completed, g.Failed, g.Cancelled, g.Total)
	if g.Done {
		return fmt.Sprintf("group %s is done: %s", g.Group, counts)
	}
	return fmt.Sprintf("group %s has %d to go: %s", g.Group, g.Unfinished(), counts)
}

func groupWaitText(r *codec.GroupWaitReply) string {
	var b strings.Builder
	b.WriteString(itemsText(&codec.Batch{Results: r.Results, Messages: r.Messages}))
	if r.TimedOut {
		b.WriteString("timed out; ")
	}
	b.WriteString(groupText(&r.GroupStatus))
	if r.More {
		fmt.Fprintf(&b, "\nthere is more; run `jobcar group wait %s` again", r.Group)
	}
	return b.String()
}
