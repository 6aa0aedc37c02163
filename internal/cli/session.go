package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/overview"
	"github.com/jobcar/jobcar/internal/why"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// sessionCommands show and close sessions. They work without a sidecar too, by reading the streams.
type sessionCommands struct{ deps }

func deliveryCommands(d deps) []*cobra.Command {
	s := sessionCommands{d}
	return []*cobra.Command{
		command(codec.OpInbox.Name, codec.OpInbox.Summary,
			"jobcar inbox --wait_ms 60000 --format notice\njobcar inbox --follow --transcript results.jsonl", inboxCommand{d}.run),
		call(d, codec.OpAck, "jobcar ack dlv_p4n2x7c5rwqe1", func(r *codec.AckReply) string { return r.DeliveryID + " is consumed" }),
		group("session", "Show, list, renew or close sessions",
			inspect(d, codec.OpSessionShow, "jobcar session show", sessionSheet, s.describe),
			inspect(d, codec.OpSessionList, "jobcar session list", sessionTable, listSessions),
			call(d, codec.OpSessionNew, "jobcar session new --conversation review-42", func(r *codec.EpochReply) string {
				return fmt.Sprintf("%s is in epoch %d; jobs still running: %d", r.Session, r.Epoch, r.Running)
			}),
			command(commandName(codec.OpSessionClose.Name), codec.OpSessionClose.Summary, "jobcar --session build-1 session close", s.closeSession)),
		group("dead", "Look at results that could not be delivered",
			inspect(d, codec.OpDeadList, "jobcar dead list --all", deadTable, s.listDead)),
		call(d, codec.OpAdopt, "jobcar adopt "+exampleID, func(r *codec.AdoptReply) string {
			return fmt.Sprintf("%s now belongs to epoch %d of %s", r.JobID, r.Epoch, r.Session)
		}),
		inspect(d, codec.OpWhy, "jobcar why "+exampleID, historyTable, s.traceResult),
	}
}

// inspect builds a command that changes nothing. It asks the session's sidecar if
// one is running, and otherwise reads the streams itself.
func inspect[P, R any](d deps, op codec.Op[P, R], example string, human func(*R) string, direct func(context.Context, *bus.Bus, *P) (*R, error)) *cobra.Command {
	return command(commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		var reply *R
		err := d.conn.dial(ctx, access{noStart: true}, func(c *client.Client) (err error) {
			reply, err = client.Call(ctx, c, op, *params)
			return err
		})
		if errors.Is(err, client.ErrNotRunning) && !d.target.Hosted() {
			err = d.conn.withBus(ctx, func(ctx context.Context, b *bus.Bus) (err error) {
				reply, err = direct(ctx, b, params)
				return err
			})
		}
		if err != nil {
			return err
		}
		return show(d.out, reply, human)
	})
}

func (s sessionCommands) describe(ctx context.Context, b *bus.Bus, _ *codec.None) (*codec.Session, error) {
	name := s.target.Session
	address, err := delivery.Locate(ctx, b, name)
	if err != nil {
		return nil, err
	}
	live, _ := bus.Answers(ctx, b.Conn, subjects.Presence(address))
	if live && !ids.IsJob(name) { // a sidecar on another machine serves it
		if c, err := client.OverNATS(b.Conn, name, name); err == nil {
			defer c.Close()
			if shown, err := client.Call(ctx, c, codec.OpSessionShow, codec.None{}); err == nil {
				return shown, nil
			}
		}
	}
	session, err := delivery.Describe(ctx, b, address)
	session.Live = live
	return &session, err
}

func listSessions(ctx context.Context, b *bus.Bus, p *codec.Paging) (*codec.SessionList, error) {
	list, err := delivery.Sessions(ctx, b, *p)
	return &list, err
}

func (s sessionCommands) listDead(ctx context.Context, b *bus.Bus, p *codec.DeadListParams) (*codec.DeadList, error) {
	owner := s.target.Session
	if p.All && !b.Permissions.Operator() {
		return nil, codec.PermissionDenied.Errorf("all is for operators only")
	}
	if p.All {
		owner = subjects.Any
	}
	list, err := delivery.DeadLetters(ctx, b, owner, p.Paging)
	return &list, err
}

func (s sessionCommands) traceResult(ctx context.Context, b *bus.Bus, p *codec.JobRef) (*codec.History, error) {
	owner := s.target.Session
	if b.Permissions.Operator() {
		owner = subjects.Any
	}
	var rec job.Record
	// If this home's store cannot be read, the streams still tell most of it.
	if entries, _, _ := overview.Read(ctx, s.target.Dir(), overview.Query{ID: p.JobID}); len(entries) > 0 {
		rec = entries[0].Record
	}
	return why.Tracer{Bus: b, Session: s.target.Session}.Trace(ctx, owner, p.JobID, rec)
}

func (s sessionCommands) closeSession(ctx context.Context, _ *codec.None) error {
	session := &codec.Session{}
	var err error
	// Starting a sidecar for a closed session would open its next epoch.
	if _, served := s.target.Dir().Sidecar().Holder(); !served {
		err = s.conn.withBus(ctx, func(ctx context.Context, b *bus.Bus) (err error) {
			session, err = s.describe(ctx, b, nil)
			return err
		})
	}
	if err == nil && !session.Closed {
		err = s.conn.withClient(ctx, access{}, func(c *client.Client) (err error) {
			leaving := processesOf(s.target.Dir())
			if session, err = client.Call(ctx, c, codec.OpSessionClose, codec.None{}); err != nil {
				return err
			}
			return leaving.awaitGone(ctx)
		})
	}
	if err != nil {
		return err
	}
	return show(s.out, session, func(closed *codec.Session) string { return closed.Session + " is closed" })
}
