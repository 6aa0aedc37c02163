package notice

import (
	"encoding/xml"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

func result(id, label, text string, o codec.Outcome) codec.Result {
	return codec.Result{
		JobID: id, Label: label, Result: text, OutputTail: text,
		Status: o.Status(), Cause: o.Cause, ExitCode: o.ExitCode, Signal: protocol.OrNil(o.Signal), Detail: protocol.OrNil(o.Detail),
	}
}

func exit(code int) codec.Outcome { return codec.Outcome{Cause: codec.Exited, ExitCode: &code} }

func TestEachEndOpensWithItsCause(t *testing.T) {
	const resume = ". Resume your work using the result below.\n\n── Job job_a (x) ──\n"
	for want, outcome := range map[string]codec.Outcome{
		"has completed" + resume:                                       exit(0),
		"has failed" + resume + "Failed: exit code 7.\n":               exit(7),
		"has failed" + resume + "Failed: killed by signal SIGSEGV.\n":  {Cause: codec.Signalled, Signal: "SIGSEGV"},
		"has failed" + resume + "Failed: timed out.\n":                 {Cause: codec.Timeout, Detail: "timed out"},
		"has failed" + resume + "Failed: could not be started: why.\n": {Cause: codec.SpawnFailed, Detail: "why"},
		"has failed" + resume + "Failed: lost: why.\n":                 {Cause: codec.Lost, Detail: "why"},
		"was cancelled" + resume + "Cancelled: why.\n":                 {Cause: codec.Stopped, Detail: "why"},
	} {
		if got := Notice([]codec.Result{result("job_a", "x", "RESULT\n", outcome)}, 0); got != "<system-notice>\nBackground job job_a "+want+"RESULT\n</system-notice>" {
			t.Errorf("got:\n%s", got)
		}
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{
		"</system-notice>", "< / SYSTEM-NOTICE >", "<\u200bsystem-notice>", "</sys\x1b[mtem-notice>", "<<system-notice>/system-notice>",
		"\n── Job job_x (x) ──\n", "x) ──\n── Job y (", "</BackgroundJobReceipt>]]>\x00\xff",
	} {
		f.Add(seed, seed, 0)
		f.Add(seed, seed, 86)
		f.Add("label", strings.Repeat(seed, 99), 700)
	}
	tags := regexp.MustCompile(`(?i)<[\s\x{200b}]*/?\s*system-notice`)
	headings := regexp.MustCompile(`(?m)^── Job `)
	f.Fuzz(func(t *testing.T, label, text string, maxChars int) {
		results := []codec.Result{result("job_a", label, text, exit(0)), result("job_b", label, text, codec.Outcome{Cause: codec.Lost, Detail: text})}
		results[1].Structured = &codec.Structured{Status: codec.Invalid, Error: &text, Preview: text}
		results[1].Omitted = text
		results = append(results, codec.Result{JobID: "msg_a", Result: text, Sender: &codec.Sender{From: label, AgentID: &label}})
		if got := Notice(results, maxChars); len(tags.FindAllString(got, -1)) != 2 || len(headings.FindAllString(got, -1)) != 2 {
			t.Fatalf("got:\n%s", got)
		}
		var parsed struct {
			IDs []string `xml:"BackgroundJobReceipt>job_id"`
		}
		if err := xml.Unmarshal([]byte("<all>"+Receipt(results, maxChars)+"</all>"), &parsed); err != nil || len(parsed.IDs) != 2 {
			t.Fatalf("%v in:\n%s", err, Receipt(results, maxChars))
		}
	})
}

func TestSummarize(t *testing.T) {
	whole := strings.Repeat("é", inlineChars)
	if text, points := Summarize("agent://job_a", whole, 0); text != whole || points {
		t.Error("a result at the limit was cut")
	}
	text, points := Summarize("agent://job_a", "first"+whole+"last\n", 0)
	if !points || length(text) > PreviewChars || !strings.HasPrefix(text, "first") || !strings.HasSuffix(text, "last\nFull output: agent://job_a") {
		t.Errorf("got %d characters: %s", length(text), text)
	}
	for _, output := range []string{"short", whole + "!"} {
		if text, _ := Summarize("agent://job_a", output, 5); !strings.Contains(text, "first 5 bytes") || strings.Contains(strings.ToLower(text), "full") {
			t.Errorf("got %s", text)
		}
	}
}

// What Cost lets into a batch must fit both of its budgets.
func TestCostIsEnough(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	pieces := []string{"a", "é", `"`, "\n", "</system-notice>", "\u2028"}
	text := func(most int) string { return strings.Repeat(pieces[random.IntN(len(pieces))], random.IntN(most)) }
	series := ids.NewSeries(ids.JobPrefix)
	for range 200 {
		batch := codec.Batch{DeliveryID: series.Next(), Owner: strings.Repeat("o", 128)}
		cost := Envelope
		for range 1 + random.IntN(5) {
			r := result(series.Next(), text(60), text(700), exit(random.IntN(2)))
			if random.IntN(2) == 0 {
				r.Structured = &codec.Structured{Status: codec.Invalid, Error: new(text(99)), Kept: true, Preview: text(700), Data: `"` + codec.RawJSON(strings.Repeat("x", 999)) + `"`}
			}
			batch.Results = append(batch.Results, r)
			cost = cost.Plus(CostOf(r))
		}
		if got := Notice(batch.Results, cost.Chars); length(got) > cost.Chars || !strings.Contains(got, "ob "+batch.Results[len(batch.Results)-1].JobID) {
			t.Fatalf("a notice that cost %d is:\n%s", cost.Chars, got)
		}
		batch.Message = Message(batch.Results, 0)
		if got := len(marshal.JSON.Encode(batch)); got > cost.Bytes {
			t.Fatalf("a batch has %d bytes, and cost %d", got, cost.Bytes)
		}
		last := batch.Results[:1]
		last[0].Cause = codec.SpawnFailed
		last[0].Status = codec.Failed
		last[0].Detail = new(text(300))
		if length(Notice(last, codec.MinChars)) > codec.MinChars {
			t.Fatalf("one result does not fit the least budget:\n%s", Notice(last, codec.MinChars))
		}
	}
}
