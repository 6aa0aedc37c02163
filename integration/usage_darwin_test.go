package integration

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/proc"
)

func residentBytes(t *testing.T, p proc.ID) int {
	t.Helper()
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(p.PID)).Output()
	check(t, err)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(string(out)))
	check(t, err)
	return kibibytes << 10
}

func descriptors(t *testing.T, p proc.ID) int {
	t.Helper()
	out, err := exec.Command("lsof", "-F", "f", "-p", strconv.Itoa(p.PID)).Output()
	check(t, err)
	return strings.Count(string(out), "\nf")
}

// commandLines returns every process's arguments, joined by spaces.
func commandLines(t *testing.T) []string {
	t.Helper()
	table, err := exec.Command("ps", "-axww", "-o", "args=").Output()
	check(t, err)
	return strings.Split(string(table), "\n")
}
