package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

func hubCommands(d deps) []*cobra.Command {
	return []*cobra.Command{
		group("hub", "Coordinate subagents: snapshots, cancelling and messages",
			consume(d, codec.OpHubJobs, "jobcar hub jobs", snapshotText),
			consume(d, codec.OpHubWait, "jobcar hub wait reviewer tester --timeout_ms 300000", func(r *codec.HubWaitReply) string {
				if r.TimedOut {
					return "nothing came in time\n\n" + snapshotText(&r.Snapshot)
				}
				return itemsText(&codec.Batch{Messages: r.Messages, Events: r.Events}) + snapshotText(&r.Snapshot)
			}),
			consume(d, codec.OpHubCancel, "jobcar hub cancel reviewer "+exampleID, cancelText),
			consume(d, codec.OpHubSend, `jobcar hub send --to "$JOBCAR_PARENT" --message 'which branch?' --await`, sentText),
			query(d, codec.OpHubPeers, "jobcar hub peers", peerTable, nil)),
		call(d, codec.OpYield, `jobcar yield --data '{"passed":12,"failed":0}'`, func(r *codec.YieldReply) string {
			if r.State == codec.Final {
				return string(r.State)
			}
			return fmt.Sprintf("%s: %d running and %d unconsumed; take those with `jobcar hub wait`, then yield again", r.State, r.Running, r.Pending)
		}),
	}
}

// consume builds the command for an operation whose reply may offer results.
func consume[P, R any](d deps, op codec.Op[P, R], example string, human func(*R) string) *cobra.Command {
	var k ackFlags
	cmd := command(commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		how := access{readsInbox: true, timeoutMS: protocol.TimeoutOf(params)}
		return d.conn.withClient(ctx, how, func(c *client.Client) error {
			view := d.out.newLiveView(ctx, c)
			defer view.close()
			_, err := client.Consume(ctx, c, op, *params, func(reply *R) error {
				view.close()
				return k.afterPrinting(show(d.out, reply, func(reply *R) string {
					if id := any(reply).(interface{ Delivery() string }).Delivery(); k.ManualAck && id != "" {
						return human(reply) + "\n" + ackHint(id)
					}
					return human(reply)
				}))
			})
			return err
		})
	})
	addParams(cmd, &k)
	return cmd
}

func snapshotText(s *codec.Snapshot) string {
	return itemsText(&codec.Batch{Results: s.Results, More: s.More}) + jobTable(&codec.JobList{Jobs: s.Jobs})
}

func cancelText(r *codec.HubCancelReply) string {
	var rows [][]any
	for _, o := range r.Outcomes {
		rows = append(rows, []any{o.ID, o.Outcome})
	}
	return itemsText(&codec.Batch{Results: r.Results, More: r.More}) + table(rows)
}

func sentText(r *codec.HubSendReply) string {
	var b strings.Builder
	for _, to := range r.Recipients {
		fmt.Fprintf(&b, "%s sent to %s\n", to.ID, to.Session)
	}
	switch {
	case len(r.Recipients) == 0:
		b.WriteString("there is nobody to send it to")
	case r.TimedOut:
		b.WriteString("no reply came in time; a later one will be in `jobcar inbox`")
	case r.Unanswered:
		b.WriteString("it ended without a reply")
	case r.Reply != nil:
		b.WriteString(itemsText(&codec.Batch{Messages: []codec.Message{*r.Reply}}))
	}
	return b.String()
}

func peerTable(list *codec.PeerList) string {
	return paged("peers", list.Page, list.Peers, []any{"SESSION", "AGENT", "RELATION", "LIVE"}, func(p codec.Peer) []any {
		return []any{p.Session, optional(p.AgentID), p.Relation, p.Live}
	})
}
