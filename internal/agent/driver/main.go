// Package driver is the main process of a coding agent's job. It starts the agent, and speaks
// the Agent Client Protocol on the agent's stdin and stdout. It is the keeper's child, so the
// conversation goes on while sidecars die and are replaced.
//
// Its output is the job's progress. It writes the transcript to $JOBCAR_HISTORY, and the
// outcome to an agent.Report. It reaches the job's owner as the job's own session.
//
// What always holds: whatever the agent does, the driver exits with a report, and with
// status 0 only if the agent ended its last turn of its own accord.
package driver

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/artifact"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/service"
)

// flag is this program's first argument when it is run as a driver.
const flag = "--jobcar-drive-agent"

// Command returns the command line of a job's driver. agentArgv starts the agent, with any
// sandbox. The driver stays outside that, where the agent cannot change its report.
func Command(files home.Job, dir string, agentArgv []string) ([]string, error) {
	launch, err := service.Launch{}.FromThisProgram()
	driver := []string{launch.Executable, flag, files.Scratch(home.AgentTaskFile), files.Scratch(home.AgentReportFile), dir}
	return slices.Concat(driver, agentArgv), err
}

// init does the work of the command line that Command returns, so that a program which
// embeds jobcar needs no second binary.
func init() {
	if len(os.Args) < 6 || os.Args[1] != flag {
		return
	}
	// Go locks the goroutine that runs init to the main thread, so run gets an ordinary one.
	done := make(chan error)
	go func() { done <- run(os.Args[2], os.Args[3], os.Args[4], os.Args[5:]) }()
	if err := <-done; err != nil {
		fmt.Println("jobcar:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(taskPath, reportPath, dir string, argv []string) error {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	task, err := agent.ReadTask(taskPath)
	if err != nil {
		return err
	}
	task.Dir = dir
	// This is opened before the agent starts, which could put a link in its place.
	transcript, err := os.OpenFile(os.Getenv(artifact.HistoryVariable), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = transcript.Close() }()

	working, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	c := &conversation{
		task:     task,
		stopped:  stopped,
		fail:     fail,
		recorder: newRecorder(os.Stdout, transcript, task.MaxTranscript, fail),
		reporter: &reporter{path: reportPath},
		mailbox:  openMailbox(working),
	}
	c.reporter.report.AgentSession = task.Session // a job that fails to resume can be resumed in turn
	err = c.hold(working, argv)
	c.recorder.endLine()
	return c.reporter.finish(err)
}
