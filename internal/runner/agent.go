package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/agent/driver"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/keeper"
	"github.com/jobcar/jobcar/internal/mask"
	"github.com/jobcar/jobcar/internal/screen"
)

// A coding agent's job is a process like any other: a driver, with the agent as its child.
// Its output is its progress, and its result comes from the driver's report.

// addDriver puts the driver in front of the command line of a coding agent's job.
func addDriver(spawn *keeper.Spawn, rec *job.Record, files home.Job) (err error) {
	if rec.Agent != nil {
		spawn.Supervisor = true
		if spawn.Masking != nil { // for its report and messages, which do not pass through the keeper
			spawn.Env += "\x00" + mask.Variable(spawn.Masking.Secrets)
		}
		spawn.Argv, err = driver.Command(files, rec.Dir, spawn.Argv)
	}
	return err
}

// CheckConversationFree refuses a job that resumes a conversation which another job is
// resuming. Start checks this under its lock, so that of two at once only one is admitted.
func (r *Runner) CheckConversationFree(rec *job.Record) error {
	if rec.Agent == nil || rec.Agent.DirOf == "" {
		return nil
	}
	for _, id := range r.table.Active(rec.Owner) {
		other, _ := r.table.Get(id)
		isRepeat := id == rec.ID || slices.ContainsFunc(other.Keys, func(key string) bool { return slices.Contains(rec.Keys, key) })
		if codec.OrZero(other.Agent).DirOf == rec.Agent.DirOf && !isRepeat {
			return job.ErrHasConversation(id)
		}
	}
	return nil
}

// readAgentReport returns the report of a coding agent's job, and the zero Report for any
// other. Its texts are the agent's, so those that go into the result whole are bounded.
func readAgentReport(rec job.Record, files home.Job) agent.Report {
	if rec.Agent == nil {
		return agent.Report{}
	}
	report, err := agent.ReadReport(files.Scratch(home.AgentReportFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a driver that ended early has left none
		report.Failure = "its report cannot be read: " + err.Error()
	}
	const wordChars, lineChars, failureChars = 40, 200, 700
	line := func(text string, n int) string { return screen.Head(screen.Line(text), n) }
	report.Agent = rec.Agent.Name
	report.AgentSession = screen.Head(report.AgentSession, lineChars)
	report.StopReason = line(report.StopReason, wordChars)
	report.Failure = line(report.Failure, failureChars)
	for i, r := range report.Refused {
		report.Refused[i] = codec.Refusal{Kind: line(r.Kind, wordChars), Title: line(r.Title, lineChars), Reason: line(r.Reason, lineChars)}
	}
	if report.Usage != nil {
		report.Usage.Currency = line(report.Usage.Currency, wordChars)
	}
	return report
}

// hasAnswer reports whether the agent got as far as a final answer.
func hasAnswer(report agent.Report) bool {
	return report.StopReason != "" && (report.Failure == "" || strings.TrimSpace(report.Answer) != "")
}

// structuredAnswer returns what stands in for a job's result file, or nil: the final answer
// of an agent that was given a schema, or else what the job yielded.
func structuredAnswer(rec job.Record, report agent.Report, yielded []byte) []byte {
	if rec.HasSchema && hasAnswer(report) {
		return []byte(report.Answer)
	}
	return yielded
}

// permitNotes tells the owner if the job was granted less than was asked for.
func permitNotes(rec job.Record) []string {
	if a := rec.Agent; a != nil && a.Requested != "" {
		return []string{fmt.Sprintf("its permit was %s, not %s, because of max_permit on %s", a.Permit, a.Requested, rec.Runner)}
	}
	return nil
}
