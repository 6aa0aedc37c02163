package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

func (a *app) deliveryCommands() []*cobra.Command {
	return []*cobra.Command{
		command(a, codec.OpInbox.Name, codec.OpInbox.Summary,
			"jobcar inbox --wait_ms 60000 --format notice\njobcar inbox --follow --transcript results.jsonl", a.inbox),
		call(a, codec.OpAck, "jobcar ack dlv_p4n2x7c5rwqe1", func(r *codec.AckReply) string { return r.DeliveryID + " is consumed" }),
		group("session", "Show, list, renew or close sessions",
			look(a, codec.OpSessionShow, "jobcar session show", sessionSheet, a.describe),
			look(a, codec.OpSessionList, "jobcar session list", sessionTable, listSessions),
			call(a, codec.OpSessionNew, "jobcar session new --conversation review-42", func(r *codec.EpochReply) string {
				return fmt.Sprintf("%s is in epoch %d; jobs still running: %d", r.Session, r.Epoch, r.Running)
			}),
			command(a, commandName(codec.OpSessionClose.Name), codec.OpSessionClose.Summary, "jobcar --session build-1 session close", a.closeSession)),
		group("dead", "Look at results that could not be delivered",
			look(a, codec.OpDeadList, "jobcar dead list --all", deadTable, a.listDead)),
		call(a, codec.OpAdopt, "jobcar adopt "+exampleID, func(r *codec.AdoptReply) string {
			return fmt.Sprintf("%s now belongs to epoch %d of %s", r.JobID, r.Epoch, r.Session)
		}),
		look(a, codec.OpWhy, "jobcar why "+exampleID, historyTable, a.traceResult),
	}
}

// look builds a command that changes nothing. It asks the session's sidecar if
// one is running, and otherwise reads the streams itself.
func look[P, R any](a *app, op codec.Op[P, R], example string, human func(*R) string, direct func(context.Context, *bus.Bus, *P) (*R, error)) *cobra.Command {
	return command(a, commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		var reply *R
		err := a.dial(ctx, true, func(c *client.Client) (err error) {
			reply, err = client.Call(ctx, c, op, *params)
			return err
		})
		if errors.Is(err, client.ErrNotRunning) && !a.target.Hosted() {
			err = a.withBus(ctx, func(ctx context.Context, b *bus.Bus) (err error) {
				reply, err = direct(ctx, b, params)
				return err
			})
		}
		if err != nil {
			return err
		}
		return show(a, reply, human)
	})
}

// withBus connects as an onlooker, which opens no session.
func (a *app) withBus(ctx context.Context, use func(context.Context, *bus.Bus) error) error {
	s, err := a.target.Settings()
	if err == nil {
		err = a.target.Home.Prepare()
	}
	if err != nil {
		return err
	}
	conn, err := bus.Connect(ctx, a.target.Home, s, a.target.Session)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	b, err := bus.Open(ctx, conn, slog.New(slog.DiscardHandler), nil)
	if err != nil {
		return err
	}
	defer b.Close()
	return use(ctx, b)
}

func (a *app) describe(ctx context.Context, b *bus.Bus, _ *codec.None) (*codec.Session, error) {
	name := a.target.Session
	address, err := delivery.Locate(ctx, b, name)
	if err != nil {
		return nil, err
	}
	live, _ := bus.Answers(ctx, b.Conn, subjects.Presence(address))
	if live && !ids.IsJob(name) { // on another machine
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

func (a *app) listDead(ctx context.Context, b *bus.Bus, p *codec.DeadListParams) (*codec.DeadList, error) {
	owner := a.target.Session
	if p.All && !b.Permissions.Operator() {
		return nil, codec.PermissionDenied.Errorf("all is for operators only")
	} else if p.All {
		owner = subjects.Any
	}
	list, err := delivery.DeadLetters(ctx, b, owner, p.Paging)
	return &list, err
}

func (a *app) traceResult(ctx context.Context, b *bus.Bus, p *codec.JobRef) (*codec.History, error) {
	owner := a.target.Session
	if b.Permissions.Operator() {
		owner = subjects.Any
	}
	return delivery.History(ctx, b, owner, p.JobID, nil)
}

func (a *app) closeSession(ctx context.Context, _ *codec.None) error {
	session := &codec.Session{}
	var err error
	// Starting a sidecar for a closed session would open its next epoch.
	if _, served := a.target.Dir().Sidecar().Holder(); !served {
		err = a.withBus(ctx, func(ctx context.Context, b *bus.Bus) (err error) {
			session, err = a.describe(ctx, b, nil)
			return err
		})
	}
	if err == nil && !session.Closed {
		err = a.withClient(ctx, func(c *client.Client) (err error) {
			leaving := processesOf(a.target.Dir())
			if session, err = client.Call(ctx, c, codec.OpSessionClose, codec.None{}); err != nil {
				return err
			}
			return leaving.awaitGone(ctx)
		})
	}
	if err != nil {
		return err
	}
	return show(a, session, func(s *codec.Session) string { return s.Session + " is closed" })
}
