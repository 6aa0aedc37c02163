package notice

import (
	"strconv"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
)

// Receipt returns one XML element for each result. A maxChars above zero
// shortens the tails to fit, as far as that can.
func Receipt(results []codec.Result, maxChars int) string {
	for tail := TailBytes; ; tail = tail * 3 / 4 {
		if text := receipts(results, tail); maxChars <= 0 || tail == 0 || length(text) <= maxChars {
			return text
		}
	}
}

func receipts(results []codec.Result, tailBytes int) string {
	// Unlike encoding/xml, this leaves line breaks readable.
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	elements := make([]string, len(results))
	for i, r := range results {
		exitCode := ""
		if r.ExitCode != nil {
			exitCode = strconv.Itoa(*r.ExitCode)
		}
		var b strings.Builder
		for _, child := range [][2]string{
			{"job_id", r.JobID}, {"description", r.Label}, {"status", string(r.Status)}, {"exit_code", exitCode},
			{"cause", string(r.Cause)}, {"duration_ms", strconv.FormatInt(r.DurationMS, 10)},
			{"output_tail", screen.TailBytes(r.OutputTail, tailBytes)},
		} {
			b.WriteString("  <" + child[0] + ">" + escape.Replace(screen.Render([]byte(child[1]))) + "</" + child[0] + ">\n")
		}
		elements[i] = "<BackgroundJobReceipt>\n" + b.String() + "</BackgroundJobReceipt>"
	}
	return strings.Join(elements, "\n")
}
