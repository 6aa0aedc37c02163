package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
)

// This file lays replies out for people.

// table aligns rows. Each cell stays on its line, whatever it holds.
func table(rows [][]any) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = screen.Line(fmt.Sprint(cell))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")) // a Builder never fails
	}
	_ = w.Flush()
	return b.String()
}

// sheet lists names and values, and leaves out those that are empty.
func sheet(pairs ...any) string {
	var rows [][]any
	for pair := range slices.Chunk(pairs, 2) {
		if fmt.Sprint(pair[1]) != "" {
			rows = append(rows, pair)
		}
	}
	return table(rows)
}

// paged is a table of one page of a list.
func paged[T any](noun string, page codec.Page, entries []T, heading []any, row func(T) []any) string {
	if len(entries) == 0 {
		return "no " + noun
	}
	rows := [][]any{heading}
	for _, entry := range entries {
		rows = append(rows, row(entry))
	}
	if !page.HasMore {
		return fitWidth(table(rows))
	}
	return fitWidth(table(rows)) + fmt.Sprintf("%d of %d %s; --offset %d shows the next", len(entries), page.Total, noun, page.Offset+len(entries))
}

// fitWidth cuts each line at the terminal's edge.
func fitWidth(text string) string {
	width, _, err := term.GetSize(int(os.Stdout.Fd()))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		if err == nil && width > 0 && screen.Head(line, width) != line {
			lines[i] = screen.Head(line, width-1) + "…"
		}
	}
	return strings.Join(lines, "\n")
}

func optional[T any](p *T) string {
	if p == nil {
		return ""
	}
	return fmt.Sprint(*p)
}

func ago(unixMS int64) string {
	if unixMS == 0 {
		return ""
	}
	return humanize.Time(time.UnixMilli(unixMS))
}

func durationText(ms int64) string {
	d := protocol.Millis(ms)
	if d >= 10*time.Second {
		d = d.Round(time.Second)
	}
	return d.String()
}

func elapsed(job *codec.Job) string {
	switch {
	case job.DurationMS != nil:
		return durationText(*job.DurationMS)
	case job.StartedAt != nil:
		return durationText(time.Now().UnixMilli() - *job.StartedAt)
	}
	return ""
}

func jobTable(list *codec.JobList) string {
	return paged("jobs", list.Page, list.Jobs, []any{"ID", "STATUS", "EXIT", "TIME", "EPOCH", "DESCRIPTION"}, func(job codec.Job) []any {
		if job.AgentID != nil {
			job.Description = "[" + *job.AgentID + "] " + job.Description
		}
		return []any{job.ID, job.Status, optional(job.ExitCode) + optional(job.Signal), elapsed(&job), job.Epoch, job.Description}
	})
}

func jobSheet(job *codec.Job) string {
	var late string
	if job.LateResult != nil {
		late = notice.Verdict(*job.LateResult)
	}
	var attempts string
	if job.MaxAttempts > 0 {
		attempts = fmt.Sprintf("%d of %d", job.Attempts, job.MaxAttempts)
	}
	return sheet("id", job.ID, "description", job.Description, "type", job.Type, "agent", optional(job.AgentID), "status", job.Status, "cause", optional(job.Cause),
		"exit code", optional(job.ExitCode), "signal", optional(job.Signal), "detail", optional(job.Detail),
		"ready", optional(job.DaemonReady), "url", optional(job.DaemonURL), "restarts", optional(job.DaemonRestarts),
		"coding agent", job.Agent, "permit", job.Permit, "command", job.CommandLine, "directory", job.WorkingDir, "started", ago(codec.OrZero(job.StartedAt)), "time", elapsed(job),
		"priority", job.Priority, "after", strings.Join(job.After, " "), "attempts", attempts,
		"pid", optional(job.PID), "owner", optional(job.SessionID), "epoch", job.Epoch, "runner", optional(job.Runner), "pool", job.Pool, "group", job.Group, "late result", late)
}

// endText is the line that follows a job's live output.
func endText(job *codec.Job, manualAck bool, taken codec.Taken) string {
	if !job.Status.Ended() {
		return fmt.Sprintf("%s is still %s; `jobcar wait %s` waits again", job.ID, job.Status, job.ID)
	}
	verdict := notice.Verdict(codec.Result{Status: job.Status, Cause: *job.Cause, ExitCode: job.ExitCode, Signal: job.Signal, Detail: job.Detail, Attempts: job.Attempts})
	line := fmt.Sprintf("%s (%s, %s)", verdict, elapsed(job), job.ID)
	if taken.Result != nil {
		line = extrasText(taken.Result) + line
	}
	if manualAck && taken.DeliveryID != "" {
		line += "\n" + ackHint(taken.DeliveryID)
	}
	return line
}

func backgroundText(r *codec.StartReply) string {
	return r.ID + " " + string(r.Status) + "; its result will come to `jobcar inbox`"
}

func waitText(r *codec.WaitReply, manualAck bool) string {
	end := endText(&r.Job, manualAck, r.Taken)
	if r.Line == nil {
		return end
	}
	return *r.Line + "\n" + end
}

func stopText(r *codec.StopReply) string {
	return r.Job.ID + " " + string(r.Job.Status) + ": " + r.Detail
}

func ackHint(deliveryID string) string { return "to consume: jobcar ack " + deliveryID }

func outputText(out *codec.Output) string {
	if out.Lossy {
		return fmt.Sprintf("[the first %d bytes were discarded]\n%s", out.Offset, out.Content)
	}
	return out.Content
}

// resultText indents what a job or sender wrote, so that it cannot pass for a heading.
func resultText(r *codec.Result) string {
	var b strings.Builder
	switch {
	case r.Event != nil:
		fmt.Fprintf(&b, "%s  %s\nEvent: %s\n", r.About(), screen.Line(r.Label), screen.Line(string(r.Event.Kind)))
	case r.Sender != nil:
		fmt.Fprintf(&b, "%s  from %s\n", r.JobID, screen.Line(r.Sender.From+" "+optional(r.Sender.AgentID)))
	default:
		fmt.Fprintf(&b, "%s  %s\n%s (%s)\n", r.About(), screen.Line(r.Label), notice.Verdict(*r), durationText(r.DurationMS))
	}
	for line := range strings.Lines(screen.Render([]byte(r.Result))) {
		b.WriteString("    " + strings.TrimSuffix(line, "\n") + "\n")
	}
	return b.String() + extrasText(r)
}

// extrasText lists what a job has left besides its text.
func extrasText(r *codec.Result) string {
	pairs := []any{"note", notice.RemainingDetail(*r), "permission refused", notice.Refusals(r.AgentReport), "not kept", r.Omitted}
	if s := r.Structured; s != nil {
		verdict := string(s.Status) + " " + optional(s.Error)
		if s.Kept {
			verdict += " (jobcar read " + notice.Pointer(*r) + ")"
		}
		pairs = append(pairs, "structured output", verdict)
	}
	if r.Patch != nil {
		pairs = append(pairs, "patch", notice.PatchSummary(*r))
	}
	if r.CountFiles() > 0 {
		pairs = append(pairs, "files", notice.FileNames(*r)+" (jobcar fetch "+r.JobID+" --to DIR)")
	}
	for _, image := range r.Images {
		pairs = append(pairs, "image", image.Name+" (jobcar read "+image.DataURI+")")
	}
	return sheet(pairs...)
}

// itemsText ends with a blank line, unless it is empty.
func itemsText(batch *codec.Batch) (text string) {
	for _, g := range batch.Groups {
		text += groupText(&g.GroupStatus) + "\n\n"
	}
	for _, r := range batch.Items() {
		text += resultText(&r) + "\n"
	}
	if batch.Redelivered {
		text += "this batch has been offered before\n\n"
	}
	if batch.More {
		text += "more are waiting\n\n"
	}
	return text
}

func batchText(batch *codec.Batch, manualAck bool) string {
	switch {
	case batch.Empty():
		return "nothing in the inbox"
	case manualAck && batch.DeliveryID != "":
		return itemsText(batch) + ackHint(batch.DeliveryID)
	}
	return itemsText(batch)
}

func sessionState(live, closed bool) string {
	switch {
	case closed:
		return "closed"
	case live:
		return "live"
	}
	return "no sidecar"
}

func sessionSheet(s *codec.Session) string {
	return sheet("session", s.Session, "state", sessionState(s.Live, s.Closed), "epoch", s.Epoch,
		"running", s.Running, "pending", s.Pending, "quiescent", s.Quiescent, "yield", optional(s.Yield))
}

func sessionTable(list *codec.SessionList) string {
	return paged("sessions", list.Page, list.Sessions, []any{"SESSION", "EPOCH", "STATE", "HOST"}, func(s codec.SessionSummary) []any {
		return []any{s.Session, s.Epoch, sessionState(s.Live, s.Closed), s.Host}
	})
}

func deadTable(list *codec.DeadList) string {
	return paged("dead letters", list.Page, list.DeadLetters, []any{"JOB", "OWNER", "EPOCH", "REASON", "WHEN", "DESCRIPTION"}, func(d codec.DeadLetter) []any {
		return []any{d.JobID, d.Owner, d.Epoch, d.Reason, ago(d.At), d.Result.Label}
	})
}

func historyTable(h *codec.History) string {
	rows := [][]any{{"TIME", "EVENT", "DETAIL"}}
	for _, step := range h.Events {
		rows = append(rows, []any{time.UnixMilli(step.At).Format("Jan 2 15:04:05.000"), step.Event, step.Detail})
	}
	if h.Waiting != nil {
		rows = append(rows, []any{"now", "waiting", h.Waiting.Detail})
	}
	return table(rows)
}
