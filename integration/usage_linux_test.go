package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/proc"
)

// residentBytes leaves out mapped files, which the system can drop at will.
func residentBytes(t *testing.T, p proc.ID) int {
	t.Helper()
	_, rest, _ := strings.Cut(readFile(t, fmt.Sprintf("/proc/%d/status", p.PID)), "RssAnon:")
	var kibibytes int
	_, err := fmt.Sscan(rest, &kibibytes)
	check(t, err)
	return kibibytes << 10
}

func descriptors(t *testing.T, p proc.ID) int {
	t.Helper()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID))
	check(t, err)
	return len(open)
}

// commandLines returns every process's arguments, joined by spaces.
func commandLines(t *testing.T) (lines []string) {
	t.Helper()
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	check(t, err)
	for _, path := range paths {
		arguments, _ := os.ReadFile(path) // the process may have just exited
		lines = append(lines, strings.ReplaceAll(string(arguments), "\x00", " "))
	}
	return lines
}
