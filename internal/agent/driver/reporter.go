package driver

import (
	"cmp"
	"sync"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
)

// maxRefused is how many refusals a result lists. The transcript has them all.
const maxRefused = 20

// reporter keeps the job's report up to date on disk. It is safe for concurrent use.
type reporter struct {
	path string

	mu     sync.Mutex
	report agent.Report
}

func (r *reporter) change(apply func(*agent.Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	apply(&r.report)
	_ = r.report.Save(r.path) // finish saves it again, and reports a failure
}

func (r *reporter) sessionOpened(id string) {
	r.change(func(report *agent.Report) { report.AgentSession = id })
}

// turnBegan forgets the last turn's answer, which is no longer the final one.
func (r *reporter) turnBegan() {
	r.change(func(report *agent.Report) {
		report.StopReason = ""
		report.Answer = ""
	})
}

func (r *reporter) turnEnded(response acp.PromptResponse, answer string) {
	r.change(func(report *agent.Report) {
		report.StopReason = string(response.StopReason)
		report.Answer = masked(answer)
		if turn := response.Usage; turn != nil {
			sum := cmp.Or(report.Usage, &codec.Usage{})
			sum.InputTokens += turn.InputTokens
			sum.OutputTokens += turn.OutputTokens
			sum.ThoughtTokens += codec.OrZero(turn.ThoughtTokens)
			sum.CachedReadTokens += codec.OrZero(turn.CachedReadTokens)
			sum.CachedWriteTokens += codec.OrZero(turn.CachedWriteTokens)
			sum.TotalTokens += turn.TotalTokens
			report.Usage = sum
		}
	})
}

// contextUsed saves nothing itself, since some agents report after every few tokens.
func (r *reporter) contextUsed(update *acp.SessionUsageUpdate) {
	r.mu.Lock()
	defer r.mu.Unlock()
	usage := cmp.Or(r.report.Usage, &codec.Usage{})
	usage.ContextUsed = update.Used
	usage.ContextSize = update.Size
	if update.Cost != nil {
		usage.Cost = update.Cost.Amount
		usage.Currency = update.Cost.Currency
	}
	r.report.Usage = usage
}

func (r *reporter) refused(refusal codec.Refusal) {
	r.change(func(report *agent.Report) {
		if len(report.Refused) < maxRefused {
			report.Refused = append(report.Refused, refusal)
		} else {
			report.MoreRefused++
		}
	})
}

// refusals returns how many requests have been refused.
func (r *reporter) refusals() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.report.Refused) + r.report.MoreRefused
}

// finish saves the report with the conversation's failure, if any. It returns that
// failure, or else its own. The lock is kept, so that no later change is half written
// when the process exits.
func (r *reporter) finish(failure error) error {
	r.mu.Lock()
	if failure != nil {
		r.report.Failure = masked(failure.Error())
	}
	return cmp.Or(failure, r.report.Save(r.path))
}
