package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/internal/harness/hook"
	"github.com/jobcar/jobcar/internal/screen"
)

type hookFlags struct {
	harnessRef
	Wake bool `json:"wake" help:"wait for a result, and then wake the agent"`
}

// hookCommand takes prepare so that it can run it itself: a hook must exit 0 even if that fails.
func (a agentCommands) hookCommand(prepare func(*cobra.Command, []string) error) *cobra.Command {
	var prepareErr error
	cmd := command("hook", "Answer a coding agent's event on stdin, as install arranges",
		`echo '{"session_id":"abc","hook_event_name":"PostToolBatch"}' | jobcar hook claude`, func(ctx context.Context, f *hookFlags) error {
			status := 0
			err := prepareErr
			if err == nil {
				status, err = a.hook(ctx, f)
			}
			if err != nil && status == 0 { // whatever went wrong, the harness goes on
				fmt.Fprintln(os.Stderr, "jobcar:", screen.Line(err.Error()))
			}
			return exitStatus(status)
		})
	cmd.PersistentPreRun = func(cmd *cobra.Command, args []string) { prepareErr = prepare(cmd, args) }
	cmd.AddCommand(claudeModCommand(), a.claudeStatusCommand())
	return ofHarness(cmd)
}

func (a agentCommands) hook(ctx context.Context, f *hookFlags) (status int, err error) {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 0, err
	}
	if stdoutIsClosed() { // a write would succeed, and reach nobody
		return 0, errors.New("stdout is closed, so results are kept for a later hook")
	}
	// Catch SIGPIPE, so that a write to a pipe with no reader fails instead of ending the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	h := hook.Hook{Harness: f.harness, Client: a.agentOptions(), Wake: f.Wake, Stdout: os.Stdout, Stderr: os.Stderr, WaitContext: untilHarnessLeaves}
	return h.Run(ctx, input)
}

// untilHarnessLeaves returns a context that ends at a signal, or when the harness dies and so
// closes the other end of stdout.
func untilHarnessLeaves(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, release := untilSignalled(ctx)
	go func() { // it ends with the process
		stdout := []unix.PollFd{{Fd: int32(unix.Stdout), Events: unix.POLLHUP}}
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(stdout, -1)
		}
		if stdout[0].Revents&(unix.POLLHUP|unix.POLLERR) != 0 {
			release()
		}
	}()
	return ctx, release
}
