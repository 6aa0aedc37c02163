package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/sidecar/client"
)

const exampleID = "job_k3v7q2mxw5ta1"

// jobCommands start jobs, and read or stop them.
type jobCommands struct{ deps }

func (j jobCommands) all() []*cobra.Command {
	return []*cobra.Command{
		command("run", "Run commands side by side, and print each result as it arrives",
			"jobcar run 'go vet ./...' 'go test ./...'", j.run),
		command(codec.OpStart.Name, codec.OpStart.Summary,
			"jobcar start --background --command 'make test' --description 'run the tests'\n"+
				"jobcar start --background -- make -j4 test\n"+
				"jobcar start 'grep -rn' 'find the callers' --args 'a b' --max_duration_ms 5000\n"+
				"jobcar start --background --agent codex --prompt 'fix the failing test' --permit edits\n"+
				"jobcar start --background ./review.sh 'review the diff' --type task --agent_id reviewer --schema findings.json", j.start),
		query(j.deps, codec.OpList, "jobcar list --status running", j.withPsHint(jobTable), func(p *codec.ListParams) *codec.JobList {
			return &codec.JobList{Jobs: []codec.Job{}, Page: p.Page(0, 0)}
		}),
		query(j.deps, codec.OpGet, "jobcar get "+exampleID, jobSheet, nil),
		command(codec.OpWait.Name, codec.OpWait.Summary, "jobcar wait "+exampleID+" --timeout 5m --exit_status\njobcar wait "+exampleID+" --pattern 'Password:'", j.wait),
		command(codec.OpOutput.Name, codec.OpOutput.Summary, "jobcar output "+exampleID+" --grep 'FAIL|panic' --around 3\njobcar output "+exampleID+" --lines 20\njobcar output "+exampleID+" --screen", j.output),
		command(codec.OpLogs.Name, codec.OpLogs.Summary, "jobcar logs "+exampleID+" --follow --grep FAIL", j.logs),
		query(j.deps, codec.OpResult, "jobcar result "+exampleID, resultText, nil),
		command(codec.OpRead.Name, codec.OpRead.Summary, "jobcar read agent://"+exampleID+"\njobcar read 'agent://reviewer?q=.findings[0].file'\njobcar read history://reviewer\njobcar read artifact://"+exampleID+"/report.pdf >report.pdf", j.read),
		j.applyCommand(),
		command("fetch", "Write the files that a job left in $JOBCAR_ARTIFACTS to a folder", "jobcar fetch "+exampleID+" --to out", j.fetch),
		call(j.deps, codec.OpStop, "jobcar stop "+exampleID, stopText),
		call(j.deps, codec.OpForget, "jobcar forget "+exampleID, func(r *codec.ForgetReply) string { return r.JobID + " is erased" }),
	}
}

type startFlags struct {
	codec.StartParams
	ackFlags
}

func (j jobCommands) start(ctx context.Context, f *startFlags) error {
	return j.conn.withClient(ctx, access{}, func(c *client.Client) error {
		if f.Background {
			reply, err := c.Start(ctx, f.StartParams)
			if err != nil {
				return err
			}
			return show(j.out, reply, backgroundText)
		}
		stopper := newStopper(ctx, c)
		view := j.out.newLiveView(ctx, c)
		defer view.close()
		started := client.OnStarted(ctx, func(jobID string) {
			stopper.add(jobID)
			view.follow(jobID)
		})
		_, err := client.Consume(started, c, codec.OpStart, f.StartParams, func(r *codec.StartReply) error {
			if !r.Status.Ended() {
				view.close()
				return show(j.out, r, backgroundText)
			}
			view.finish()
			return f.afterPrinting(show(j.out, r, func(r *codec.StartReply) string { return endText(&r.Job, f.ManualAck, r.Taken) }))
		})
		return stopper.close(err)
	})
}

type waitFlags struct {
	codec.WaitParams
	ExitStatus bool `json:"exit_status" help:"exit as the job did, or with 124 on a timeout"`
	ackFlags
}

func (j jobCommands) wait(ctx context.Context, f *waitFlags) error {
	return j.conn.withClient(ctx, access{timeoutMS: protocol.TimeoutOf(&f.WaitParams)}, func(c *client.Client) error {
		view := j.out.newLiveView(ctx, c)
		defer view.close()
		if f.Pattern == "" && !ids.IsDaemon(f.JobID) {
			view.follow(f.JobID)
		}
		reply, err := client.Consume(ctx, c, codec.OpWait, f.WaitParams, func(r *codec.WaitReply) error {
			if r.TimedOut {
				view.close()
			}
			view.finish()
			return f.afterPrinting(show(j.out, r, func(r *codec.WaitReply) string { return waitText(r, f.ManualAck) }))
		})
		if err == nil && f.ExitStatus && statusOfWait(reply) != 0 {
			return statusOfWait(reply)
		}
		return err
	})
}

func (j jobCommands) read(ctx context.Context, p *codec.ReadParams) error {
	return j.conn.withClient(ctx, access{readOnly: true}, func(c *client.Client) error {
		if !j.out.terminal {
			return c.Read(ctx, p.URI, os.Stdout)
		}
		if strings.HasPrefix(p.URI, notice.ImageScheme) {
			return codec.InvalidArgument.Errorf("that is an image; send it to a file")
		}
		var text terminalText
		return cmp.Or(c.Read(ctx, p.URI, &text), printText(text.String()))
	})
}
