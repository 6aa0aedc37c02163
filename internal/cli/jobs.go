package cli

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/sidecar/client"
)

const exampleID = "job_k3v7q2mxw5ta1"

func (a *app) jobCommands() []*cobra.Command {
	return []*cobra.Command{
		command(a, "run", "Run commands side by side, and print each result as it arrives",
			"jobcar run 'go vet ./...' 'go test ./...'", a.run),
		command(a, codec.OpStart.Name, codec.OpStart.Summary,
			"jobcar start --background --command 'make test' --description 'run the tests'\n"+
				"jobcar start --background -- make -j4 test\n"+
				"jobcar start 'grep -rn' 'find the callers' --args 'a b' --max_duration_ms 5000\n"+
				"jobcar start --background ./review.sh 'review the diff' --type task --agent_id reviewer --schema findings.json", a.start),
		call(a, codec.OpList, "jobcar list --status running", jobTable),
		call(a, codec.OpGet, "jobcar get "+exampleID, jobSheet),
		command(a, codec.OpWait.Name, codec.OpWait.Summary, "jobcar wait "+exampleID+" --timeout_ms 300000\njobcar wait "+exampleID+" --pattern 'Password:'", a.wait),
		command(a, codec.OpOutput.Name, codec.OpOutput.Summary, "jobcar output "+exampleID+" --offset 4096", a.output),
		command(a, codec.OpLogs.Name, codec.OpLogs.Summary, "jobcar logs "+exampleID+" --follow --grep FAIL", a.logs),
		call(a, codec.OpResult, "jobcar result "+exampleID, resultText),
		command(a, codec.OpRead.Name, codec.OpRead.Summary, "jobcar read agent://"+exampleID+"\njobcar read 'agent://reviewer?q=.findings[0].file'\njobcar read history://reviewer", a.read),
		call(a, codec.OpStop, "jobcar stop "+exampleID, stopText),
		call(a, codec.OpForget, "jobcar forget "+exampleID, func(r *codec.ForgetReply) string { return r.JobID + " is erased" }),
	}
}

type startFlags struct {
	codec.StartParams
	acking
}

func (a *app) start(ctx context.Context, f *startFlags) error {
	return a.withClient(ctx, func(c *client.Client) error {
		if f.Background {
			reply, err := c.Start(ctx, f.StartParams)
			if err != nil {
				return err
			}
			return show(a, reply, backgroundText)
		}
		stopper := newStopper(ctx, c)
		view := a.newLiveView(ctx, c)
		defer view.close()
		started := client.OnStarted(ctx, func(jobID string) {
			stopper.add(jobID)
			view.follow(jobID)
		})
		_, err := client.Consume(started, c, codec.OpStart, f.StartParams, func(r *codec.StartReply) error {
			if !r.Status.Ended() {
				view.close()
				return show(a, r, backgroundText)
			}
			view.finish()
			return f.afterPrinting(show(a, r, func(r *codec.StartReply) string { return ending(&r.Job, f.ManualAck, r.Taken) }))
		})
		return stopper.close(err)
	})
}

type waitFlags struct {
	codec.WaitParams
	acking
}

func (a *app) wait(ctx context.Context, f *waitFlags) error {
	return a.withClient(ctx, func(c *client.Client) error {
		view := a.newLiveView(ctx, c)
		defer view.close()
		if f.Pattern == "" && !ids.IsDaemon(f.JobID) {
			view.follow(f.JobID)
		}
		_, err := client.Consume(ctx, c, codec.OpWait, f.WaitParams, func(r *codec.WaitReply) error {
			if r.TimedOut {
				view.close()
			}
			view.finish()
			return f.afterPrinting(show(a, r, func(r *codec.WaitReply) string { return waitText(r, f.ManualAck) }))
		})
		return err
	})
}

func (a *app) read(ctx context.Context, p *codec.ReadParams) error {
	return a.withClient(ctx, func(c *client.Client) error {
		if !a.terminal {
			return c.Read(ctx, p.URI, os.Stdout)
		}
		if strings.HasPrefix(p.URI, notice.ImageScheme) {
			return codec.InvalidArgument.Errorf("that is an image; send it to a file")
		}
		var text strings.Builder
		return cmp.Or(c.Read(ctx, p.URI, &text), printText(text.String()))
	})
}

// stopper stops jobs on Ctrl-C. A second Ctrl-C ends the command at once, and
// any other death leaves the jobs running.
type stopper struct {
	interrupted context.Context
	release     context.CancelFunc
	stop        func(jobID string)
	finished    chan struct{}
	watching    sync.WaitGroup
}

func newStopper(ctx context.Context, c *client.Client) *stopper {
	s := &stopper{finished: make(chan struct{})}
	s.interrupted, s.release = signal.NotifyContext(ctx, os.Interrupt)
	s.stop = func(jobID string) { _, _ = c.Stop(ctx, jobID) } // the job's result tells how it went
	context.AfterFunc(s.interrupted, s.release)
	return s
}

func (s *stopper) add(jobID string) {
	s.watching.Go(func() {
		select {
		case <-s.interrupted.Done():
			s.stop(jobID)
		case <-s.finished:
		}
	})
}

// close returns the command's outcome, which after Ctrl-C is the shell's usual status.
func (s *stopper) close(err error) error {
	const afterSIGINT = 130
	close(s.finished)
	s.watching.Wait()
	if err == nil && s.interrupted.Err() != nil {
		return exitStatus(afterSIGINT)
	}
	return err
}
