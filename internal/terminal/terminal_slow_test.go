//go:build slow

package terminal

import (
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/screen"
)

func TestCostlyOutputIsBounded(t *testing.T) {
	for _, name := range []string{"far right", "repeat", "clear"} {
		output := strings.Repeat(costly[name], 1<<20/len(costly[name])) + "\r\nthe end"
		got := textOf([]byte(output), 0, nil)
		if len(got) > 7*len(output) || !strings.Contains(got, "too much work") || !strings.HasSuffix(got, "\nthe end") {
			t.Errorf("%s: %d bytes give %d, ending %q", name, len(output), len(got), screen.Tail(got, 40))
		}
	}
}
