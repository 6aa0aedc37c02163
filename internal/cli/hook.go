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

func (a *app) hookCommand() *cobra.Command {
	var unprepared error
	cmd := command(a, "hook", "Answer a coding agent's event on stdin, as install arranges",
		`echo '{"session_id":"abc","hook_event_name":"PostToolBatch"}' | jobcar hook claude`, func(ctx context.Context, f *hookFlags) error {
			status := 0
			err := unprepared
			if err == nil {
				status, err = a.hook(ctx, f)
			}
			if err != nil && status == 0 { // whatever went wrong, the harness goes on
				fmt.Fprintln(os.Stderr, "jobcar:", screen.Line(err.Error()))
			}
			return exitStatus(status)
		})
	cmd.PersistentPreRun = func(cmd *cobra.Command, args []string) { unprepared = a.prepare(cmd, args) }
	cmd.AddCommand(claudeModCommand())
	return ofHarness(cmd)
}

func (a *app) hook(ctx context.Context, f *hookFlags) (status int, err error) {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 0, err
	}
	if stdoutIsClosed() { // a write would succeed, and reach nobody
		return 0, errors.New("stdout is closed, so results are kept for a later hook")
	}
	// A write to a pipe with no reader then fails, where it would end the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	h := hook.Hook{Harness: f.harness, Client: a.agentOptions(), Wake: f.Wake, Stdout: os.Stdout, Stderr: os.Stderr, WaitContext: whileWanted}
	return h.Run(ctx, input)
}

// whileWanted ends a context when this process is dismissed, or its harness has died.
func whileWanted(ctx context.Context) (context.Context, context.CancelFunc) {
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
