// Command bench measures jobcar beside bare spawn and other job systems, and
// prints Markdown. Contenders take turns in short rounds, so that only ratios
// within one run count. It runs on Linux, from this directory.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jobcar/jobcar/internal/confine"
)

type section struct {
	name string
	run  func(context.Context, *bench) error
}

var sections = []section{
	{"latency", latency}, {"throughput", throughput}, {"group", group}, {"interfaces", interfaces}, {"syncs", syncs}, {"slow-disk", slowDisk},
	{"burst", burst}, {"commands", commands}, {"capture", capture}, {"reading", reading}, {"idle", idle}, {"kept", kept},
	{"pool-shell", poolShell}, {"pool-workers", poolWorkers}, {"pool-syncs", poolSyncs},
	{"files", files}, {"worktrees", worktrees}, {"masking", masking},
	{"subagents", subagents}, {"cluster", cluster}, {"sessions", sessions}, {"context", modelContext}, {"agents", agents},
	{"features", features}, {"features-slow-disk", featuresOnSlowDisk},
}

// quickSections are those that run without -full or -only.
const quickSections = "^(latency|throughput|group|interfaces|commands|reading|pool-shell|pool-workers|worktrees|masking)$"

// fullSizes are the flags that -full sets, unless they are given.
var fullSizes = map[string]string{"only": "", "rounds": "8", "group": "10000", "tree": "20000", "kept": "100000", "sessions": "1000"}

var (
	full         = flag.Bool("full", false, "run every section, at the size that its targets are for; needs 12 GiB of memory")
	shell        = flag.String("shell", "/bin/sh", "the shell for every contender")
	rounds       = flag.Int("rounds", 3, "rounds of each measurement; the longest ones take a quarter as many")
	only         = flag.String("only", quickSections, "run the sections whose name matches this `regexp`")
	without      = flag.String("without", "^$", "leave out the peers whose name matches this `regexp`")
	onlyFeatures = flag.String("features", "", "in the sections features, time those whose name matches this `regexp`")
	seed         = flag.Uint64("seed", 1, "the seed of the inputs in the sections features")
	chartFile    = flag.String("svg", "", "write a chart of the sections latency and throughput to this `file`")
	extraFlags   = flag.String("flags", "", "global flags for every jobcar, such as '--server URL --creds FILE'")
	poll         = flag.Duration("poll", time.Millisecond, "how often asynq, River and DBOS look for work, and their submitters for results")
	groupSize    = flag.Int("group", 1000, "the jobs in a group; pools also get a tenth as many")
	fileSize     = flag.Int64("megabytes", 256, "the size of the file in the section files, and of the output in masking")
	treeSize     = flag.Int("tree", 5000, "the files in the larger repository of the section worktrees; the smaller has a fiftieth")
	idleFor      = flag.Duration("idle", 30*time.Second, "how long to watch an idle jobcar")
	sessionCount = flag.Int("sessions", 0, "run the section sessions, with this many; its target is for 1000")
	keptJobs     = flag.Int("kept", 0, "run the section kept, with this many jobs in the home; its targets are for 100000")
)

// bench is one run.
type bench struct {
	dir, binary string
	targets     []target
	// The headline comparison, for the chart.
	latency, throughput []*result
}

func main() {
	log.SetFlags(0)
	flag.Usage = func() {
		var names []string
		for _, s := range sections {
			names = append(names, s.name)
		}
		log.Printf("Sections: %s\n\n", strings.Join(names, ", "))
		flag.PrintDefaults()
	}
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	var err error
	switch role := flag.Arg(0); role {
	case "":
		err = run(ctx)
	case reaperRole:
		err = reap(self(driverRole))
	case driverRole:
		drive(ctx)
	case instantAgentRole:
		err = serveInstantAgent()
	case workerRole:
		err = runWorker(ctx, flag.Arg(1), flag.Arg(2))
	default:
		err = fmt.Errorf("unexpected argument %q; -only selects sections", role)
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	chosen, err := choose()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "jobcar-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	b := &bench{dir: dir, binary: filepath.Join(dir, "jobcar")}
	// PostgreSQL may run as another user, who must get to its own directory.
	if err := errors.Join(os.Chmod(dir, 0o711), build(b.binary, "..", "./cmd/jobcar")); err != nil {
		return err
	}
	fmt.Printf("%s/%s, %d cores, %s. A job is `%s -c true`. Brackets hold the lowest and highest round.\n",
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), runtime.Version(), *shell)
	var failures []error
	for _, s := range chosen {
		fmt.Printf("\n## %s\n", s.name)
		began := time.Now()
		if err := s.run(ctx, b); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			fmt.Printf("\nFailed: %v\n", err)
			failures = append(failures, fmt.Errorf("the section %s failed", s.name))
		}
		log.Printf("(%s took %.0f s)", s.name, time.Since(began).Seconds())
	}
	printSystems()
	b.printTargets()
	if *chartFile != "" && len(failures) == 0 {
		return os.WriteFile(*chartFile, chart(b.latency, b.throughput), 0o644)
	}
	return errors.Join(failures...)
}

// choose checks the flags, and returns the sections that they select.
func choose() ([]section, error) {
	if *full {
		useFullSizes()
	}
	pattern, badOnly := regexp.Compile(*only)
	_, badWithout := regexp.Compile(*without)
	_, badFeatures := regexp.Compile(*onlyFeatures)
	_, badShell := exec.LookPath(*shell)
	if err := errors.Join(badOnly, badWithout, badFeatures, badShell); err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return !pattern.MatchString(s.name) })
	switch {
	case *rounds < 1:
		return nil, errors.New("-rounds must be at least 1")
	case *groupSize < 20:
		return nil, errors.New("-group must be at least 20")
	case *fileSize < 1 || *treeSize < 50:
		return nil, errors.New("-megabytes must be at least 1, and -tree at least 50")
	case len(chosen) == 0:
		return nil, fmt.Errorf("no section matches %q; -help lists them", *only)
	case *chartFile != "" && (!pattern.MatchString("latency") || !pattern.MatchString("throughput")):
		return nil, errors.New("-svg needs the sections latency and throughput")
	}
	// A job's own JOBCAR_ variables, or a person's settings, would change what is measured.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "JOBCAR_") {
			_ = os.Unsetenv(name)
		}
	}
	// The seccomp filter that counts and delays syncs would pass for a harness's sandbox.
	return chosen, errors.Join(os.Setenv("JOBCAR_SHELL", *shell), os.Setenv(confine.ServeVariable, "1"))
}

func useFullSizes() {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range fullSizes {
		if !given[name] {
			_ = flag.Set(name, value)
		}
	}
}

func fewRounds() int { return max(1, *rounds/4) }

// build compiles a program as a release does.
func build(binary, dir, pkg string) error {
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s -w", "-o", binary, pkg)
	cmd.Dir = dir
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return cmd.Run()
}
