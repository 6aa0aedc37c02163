package cli

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// command builds a command from a parameter struct. Its required parameters can
// also be given as arguments, in order; a list that follows them takes the rest.
func command[P any](a *app, name, summary, example string, run func(context.Context, *P) error) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Example: "  " + strings.ReplaceAll(example, "\n", "\n  ")}
	if !slices.Contains(a.args, name) {
		// It can only be listed. Declaring every command's flags takes a tenth of a call.
		cmd.Run = func(*cobra.Command, []string) {}
		return cmd
	}
	params := new(P)
	addParams(cmd, params)
	var positional []protocol.Param
	for _, p := range protocol.ParamsOf(params) {
		if p.Required {
			positional = append(positional, p)
			cmd.Use += " " + strings.ToUpper(p.Name)
		} else if p.Rest {
			positional = append(positional, p)
			cmd.Use += " [" + strings.ToUpper(p.Name) + "]"
		}
	}
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if len(positional) > 0 && (positional[0].Name == "job_id" || positional[0].Name == "ids") {
		cmd.ValidArgsFunction = a.completeJobID
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var words []string
		if dash := cmd.ArgsLenAtDash(); dash >= 0 && len(positional) > 0 && positional[0].Name == "command" {
			args, words = args[:dash], args[dash:]
		}
		for _, p := range positional {
			for len(args) > 0 && (p.In(params).IsZero() || p.Type.Kind() == reflect.Slice) {
				_ = paramValue{p.In(params)}.Set(args[0]) // any text is a string
				args = args[1:]
			}
		}
		if len(args) > 0 {
			return codec.InvalidArgument.Errorf("unexpected argument %.64q; see `%s --help`", args[0], cmd.CommandPath())
		}
		if err := addCommandWords(params, words); err != nil {
			return err
		}
		if err := protocol.Complete(params); err != nil {
			return err
		}
		a.params = params
		return run(cmd.Context(), params)
	}
	return cmd
}

// commandName returns the last word of an operation such as session_new.
func commandName(op string) string { return op[strings.IndexByte(op, '_')+1:] }

// call builds the command that performs an operation and prints its reply.
func call[P, R any](a *app, op codec.Op[P, R], example string, human func(*R) string) *cobra.Command {
	return command(a, commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		return a.withClient(ctx, func(c *client.Client) error {
			reply, err := client.Call(ctx, c, op, *params)
			if err != nil {
				return err
			}
			return show(a, reply, human)
		})
	})
}

// acking is part of every command that consumes.
type acking struct {
	ManualAck bool `json:"manual_ack" help:"leave the result unconsumed until 'jobcar ack DELIVERY_ID'"`
}

// after returns what a handler returns once a sink has taken the result, or has failed to.
func (k acking) after(failure error) error {
	if failure == nil && k.ManualAck {
		return client.ErrManualAck
	}
	return failure
}

// afterPrinting is after for a result that was written to stdout. If stdout was
// closed, nobody has seen the result, so it stays in the inbox.
func (k acking) afterPrinting(failure error) error {
	if failure == nil && stdoutIsClosed() {
		return client.ErrManualAck
	}
	return k.after(failure)
}

func (a *app) completeJobID(cmd *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	if len(args) == 0 && a.prepare(cmd, nil) == nil {
		_ = a.dial(cmd.Context(), true, func(c *client.Client) error { // without a sidecar there is nothing to offer
			list, err := c.List(cmd.Context(), codec.ListParams{})
			for _, job := range codec.OrZero(list).Jobs {
				ids = append(ids, cobra.CompletionWithDesc(job.ID, screen.Line(job.Description)))
			}
			return err
		})
	}
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
