package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/jobcar/jobcar/internal/agenttest"
)

var transcripts = flag.Bool("transcripts", false, "in the section context, print what the model read")

// style is one way for a model to run things in the background.
type style string

const (
	builtIn    style = "built-in"         // background Bash and Monitor, which leave the agent free
	frugal     style = "built-in, frugal" // blocks on `until grep`, and packs jobs into one
	withJobcar style = "jobcar"
)

// cost is what a task takes from its first call until the model has the fact that it needs.
type cost struct {
	calls    int
	requests int // each of which rereads the whole conversation
	read     int // bytes of tool replies and notices
	written  int // bytes of the calls' names and arguments
}

func (c *cost) add(other cost) {
	c.calls += other.calls
	c.requests += other.requests
	c.read += other.read
	c.written += other.written
}

func (c cost) row(task string, s style) []string {
	return []string{task, string(s), fmt.Sprint(c.calls), fmt.Sprint(c.requests), fmt.Sprint(c.read), fmt.Sprint(c.written)}
}

// modelContext counts what background work costs a model in Claude Code.
func modelContext(ctx context.Context, b *bench) error {
	claude, err := agenttest.Claude()
	if err != nil {
		return err
	}
	styles := []style{builtIn, frugal, withJobcar}
	totals := map[style]*cost{builtIn: {}, frugal: {}, withJobcar: {}}
	var rows [][]string
	var tools []definition
	var failures []error
	for _, t := range tasks {
		// Nothing is timed, so the styles can run side by side.
		outcomes := make([]outcome, len(styles))
		var playing errgroup.Group
		for i, s := range styles {
			playing.Go(func() (err error) {
				outcomes[i], err = playInClaude(ctx, claude, b.binary, t, s)
				if *transcripts {
					log.Printf("--- %s, %s\n%s\n", t.name, s, outcomes[i].text)
				}
				if err != nil {
					return fmt.Errorf("%s, %s: %w", t.name, s, err)
				}
				return nil
			})
		}
		if err := playing.Wait(); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil { // go on, so that one run shows every task that fails
			failures = append(failures, err)
		}
		for i, s := range styles {
			played := outcomes[i]
			totals[s].add(played.cost)
			rows = append(rows, played.row(t.name, s))
			if s == withJobcar {
				tools = played.tools
			}
		}
	}
	if failures != nil {
		return errors.Join(failures...)
	}
	for _, s := range styles {
		rows = append(rows, totals[s].row("all five", s))
	}
	fmt.Printf("\n%s in a terminal, with a scripted model.\n", agenttest.ClaudePackage)
	table([]string{"task", "with", "calls", "requests", "bytes read", "bytes written"}, rows)
	table([]string{"tools", "bytes of names, descriptions and schemas"}, [][]string{
		{"Bash", fmt.Sprint(sizeOf(tools, "Bash"))},
		{"Monitor", fmt.Sprint(sizeOf(tools, "Monitor"))},
		{"jobcar's", fmt.Sprint(sizeOf(tools, jobcarTools))},
	})
	ours := totals[withJobcar]
	b.atMost(1, "calls for each task", float64(ours.calls), float64(len(tasks)))
	b.atMost(0.5, "bytes read, against the built-in", float64(ours.read), float64(totals[builtIn].read))
	return nil
}

// sizeOf adds up the definitions of the tools whose names have a prefix.
func sizeOf(tools []definition, prefix string) (bytes int) {
	for _, tool := range tools {
		if strings.HasPrefix(tool.Name, prefix) {
			bytes += len(tool.Name) + len(tool.Description) + len(tool.Schema)
		}
	}
	return bytes
}
