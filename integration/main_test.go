package integration

import (
	"flag"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/internal/harness"
)

// binDir holds the binary under test, away from the checkout.
var binDir string

func TestMain(m *testing.M) {
	runAsHelper()
	// Most of these tests wait more than they compute. A -parallel flag is read later, and wins.
	err := flag.Set("test.parallel", strconv.Itoa(max(4, runtime.NumCPU())))
	if err != nil {
		log.Fatal(err)
	}
	if binDir, err = os.MkdirTemp("", "jobcar-bin"); err != nil {
		log.Fatal(err)
	}
	if err := linkHelpers(); err != nil {
		log.Fatal(err)
	}
	build := []string{"build", "-tags", "faults", "-o", binary()}
	if raceEnabled() {
		build = append(build, "-race")
	}
	if out, err := exec.Command("go", append(build, "../cmd/jobcar")...).CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	// The tests may themselves be running as a job, or in a harness's shell.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "JOBCAR_") || strings.HasPrefix(name, "NATS_") || slices.Contains(harness.ShellVariables(), name) {
			_ = os.Unsetenv(name)
		}
	}
	// Under nohup or a script's &, these are ignored, and every job would inherit that. Catching them undoes it.
	for _, number := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(number) {
			signal.Notify(make(chan os.Signal, 1), number)
		}
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		_ = os.RemoveAll(binDir)
		os.Exit(status)
	}))
}

func binary() string { return filepath.Join(binDir, "jobcar") }

func raceEnabled() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
