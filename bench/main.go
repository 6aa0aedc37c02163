// Command bench measures jobcar beside the cost of simply spawning the process.
// Contenders take turns in short rounds, so that only ratios within one run count.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"text/tabwriter"
)

var (
	shell  = flag.String("shell", "/bin/sh", "the shell for every contender")
	rounds = flag.Int("rounds", 10, "rounds of each measurement")
	first  = flag.Int("first", 99, "compare only this many of the ways to run a job")
	only   = flag.String("only", "", "run the sections whose name matches this")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	r, err := newRig()
	if err != nil {
		return err
	}
	defer r.close()
	fmt.Printf("%s/%s, %d cores, %s, job `%s -c true`\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), *shell)
	for _, section := range []struct {
		name string
		run  func(context.Context, *rig, *tabwriter.Writer) error
	}{
		{"idle", idle}, {"latency", latency}, {"throughput", throughput}, {"commands", commands}, {"output", output},
		{"subagents", subagents},
	} {
		if !chosen.MatchString(section.name) {
			continue
		}
		fmt.Printf("\n== %s\n", section.name)
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		if err := section.run(ctx, r, table); err != nil {
			return fmt.Errorf("%s: %w", section.name, err)
		}
		if err := table.Flush(); err != nil {
			return err
		}
		if _, err := r.jobcar("down"); err != nil {
			return err
		}
	}
	return nil
}
