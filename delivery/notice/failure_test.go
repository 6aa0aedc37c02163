package notice

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func logWithFailure(passes int) string {
	around := strings.Repeat("ok - handles_error\n", passes)
	return around + "not ok - total </system-notice>\n" + around + "the end\n"
}

func TestTheFailureSurvivesEveryBudget(t *testing.T) {
	long, _ := SummarizeFailure("job_a", "agent://job_a", logWithFailure(1500), 0)
	lossy, _ := SummarizeFailure("job_a", "agent://job_a", logWithFailure(200), 7)
	for _, c := range []struct {
		text, number string
		budgets      []int
	}{
		{long, "1501", []int{0, 450, 380}},
		{logWithFailure(200), "201", []int{7000, 2000, 380}},
		{lossy, "201", []int{2000, 380}},
	} {
		for _, budget := range c.budgets {
			got := Notice([]codec.Result{result("job_a", "test", c.text, exit(1))}, budget)
			for _, want := range []string{"(test) ──\nFailed: exit code 1.\n", "\n" + c.number + ": not ok - total &lt;/", ": the end\n", "jobcar output job_a --grep RE"} {
				if !strings.Contains(got, want) || budget > 0 && length(got) > budget {
					t.Errorf("want %q in %d characters, got:\n%s", want, budget, got)
				}
			}
		}
	}
}

func TestEachFailureOfAFullBatchIsShown(t *testing.T) {
	var results []codec.Result
	cost := Envelope
	for _, code := range []int{0, 1, 0, 1, 1} {
		results = append(results, result("job_a", "test", logWithFailure(200), exit(code)))
		cost = cost.Plus(CostOf(results[len(results)-1]))
	}
	if got := Notice(results, cost.Chars); strings.Count(got, "\n201: not ok") != 3 {
		t.Errorf("got:\n%s", got)
	}
}

func TestAPreviewWithoutItsMiddleIsNotNumbered(t *testing.T) {
	text, _ := Summarize("agent://job_a", logWithFailure(1500), 0)
	if got := Text(result("job_a", "test", text, exit(1)), 1000); !strings.HasPrefix(got, "ok - ") || !strings.HasSuffix(got, "\nthe end\nFull output: agent://job_a") {
		t.Errorf("got:\n%s", got)
	}
}
