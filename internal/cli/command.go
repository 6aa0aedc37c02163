package cli

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

// takesJobID is the annotation of a command whose first argument is a job's id.
const takesJobID = "takes_job_id"

// command builds a command from a parameter struct. Its required parameters can
// also be given as arguments, in order; a list that follows them takes the rest.
func command[P any](name, summary, example string, run func(context.Context, *P) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:               name,
		Short:             summary,
		Example:           "  " + strings.ReplaceAll(example, "\n", "\n  "),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	params := new(P)
	addParams(cmd, params)
	var positional []protocol.Param
	for _, p := range protocol.ParamsOf(params) {
		if p.Required && p.File {
			cmd.Use += " --" + p.Name + " FILE"
		} else if p.Required && !hasDerivedDefault(p) {
			positional = append(positional, p)
			cmd.Use += " " + strings.ToUpper(p.Name)
		} else if p.Required || p.Rest {
			positional = append(positional, p)
			cmd.Use += " [" + strings.ToUpper(p.Name) + "]"
		}
	}
	if len(positional) > 0 && (positional[0].Name == "job_id" || positional[0].Name == "ids") {
		cmd.Annotations = map[string]string{takesJobID: ""}
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkDurationFlags(cmd, params); err != nil {
			return err
		}
		if err := bindArguments(cmd, args, positional, params); err != nil {
			return err
		}
		deriveDescription(params)
		if err := protocol.Complete(params); err != nil {
			return err
		}
		return run(cmd.Context(), params)
	}
	return cmd
}

// bindArguments gives the arguments to the positional parameters that no flag has set.
func bindArguments(cmd *cobra.Command, args []string, positional []protocol.Param, params any) error {
	var words []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 && len(positional) > 0 && positional[0].Name == "command" {
		words = args[dash:]
		args = args[:dash]
	}
	for _, p := range positional {
		if p.Name == "command" && p.Waived(params) { // the arguments are then for what follows it
			continue
		}
		for len(args) > 0 && (p.In(params).IsZero() || p.Type.Kind() == reflect.Slice) {
			if args[0] == "" && p.Required && !hasDerivedDefault(p) { // the next argument would take its place
				return codec.InvalidArgument.Errorf("%s must not be empty", p.Name)
			}
			_ = paramValue{p.In(params)}.Set(args[0]) // these are all strings, so it cannot fail
			args = args[1:]
		}
	}
	if len(args) > 0 {
		return codec.InvalidArgument.Errorf("unexpected argument %.64q; see `%s --help`", args[0], cmd.CommandPath())
	}
	return addCommandWords(params, words)
}

// group returns a command that only holds others.
func group(name, summary string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		hint := "see `" + cmd.CommandPath() + " --help`"
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			hint = "did you mean " + strings.Join(near, " or ") + "?"
		}
		return codec.InvalidArgument.Errorf("unknown command %q; %s", args[0], hint)
	}
	for _, sub := range commands {
		cmd.AddCommand(sub)
		cmd.Example = cmp.Or(cmd.Example, sub.Example)
	}
	return cmd
}

// commandName returns the last word of an operation such as session_new.
func commandName(op string) string { return op[strings.IndexByte(op, '_')+1:] }

// call builds the command that performs an operation and prints its reply.
func call[P, R any](d deps, op codec.Op[P, R], example string, human func(*R) string) *cobra.Command {
	return command(commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		return perform(ctx, d, access{timeoutMS: protocol.TimeoutOf(params)}, op, params, human)
	})
}

// query is call for an operation that changes nothing. Empty, which may be nil, makes
// the reply for a session that has never been served.
func query[P, R any](d deps, op codec.Op[P, R], example string, human func(*R) string, empty func(*P) *R) *cobra.Command {
	return command(commandName(op.Name), op.Summary, example, func(ctx context.Context, params *P) error {
		err := perform(ctx, d, access{readOnly: true, timeoutMS: protocol.TimeoutOf(params)}, op, params, human)
		if errors.Is(err, errNeverServed) && empty != nil {
			return show(d.out, empty(params), human)
		}
		return err
	})
}

func perform[P, R any](ctx context.Context, d deps, how access, op codec.Op[P, R], params *P, human func(*R) string) error {
	return d.conn.withClient(ctx, how, func(c *client.Client) error {
		reply, err := client.Call(ctx, c, op, *params)
		if err != nil {
			return err
		}
		return show(d.out, reply, human)
	})
}

// ackFlags is part of the flags of every command that consumes results.
type ackFlags struct {
	ManualAck bool `json:"manual_ack" help:"leave the result unconsumed until 'jobcar ack DELIVERY_ID'"`
}

// afterDelivery turns the error of delivering a result into the one to return to the
// client, which acknowledges on nil.
func (k ackFlags) afterDelivery(failure error) error {
	if failure == nil && k.ManualAck {
		return client.ErrManualAck
	}
	return failure
}

// afterPrinting is afterDelivery for a result that was written to stdout. If stdout was
// closed, nobody has seen the result, so it stays in the inbox.
func (k ackFlags) afterPrinting(failure error) error {
	if failure == nil && stdoutIsClosed() {
		return client.ErrManualAck
	}
	return k.afterDelivery(failure)
}
