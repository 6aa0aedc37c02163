package cli

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestTerminalShowsTheWholeDetail(t *testing.T) {
	const advice = "install it with npm"
	for _, detail := range []string{advice, strings.Repeat("r", 200) + " refused it; " + advice} {
		text := resultText(&codec.Result{JobID: exampleID, Status: codec.Failed, Cause: codec.SpawnFailed, Detail: &detail})
		if count := strings.Count(text, advice); count != 1 {
			t.Errorf("the end of the detail is shown %d times in:\n%s", count, text)
		}
	}
}
