package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

func TestLineThatATerminalWouldCutIsRefused(t *testing.T) {
	w := newWorld(t)
	long := strings.Repeat("x", 5000)
	id := w.start(`read line; echo "got ${#line}"; stty raw -echo; echo raw; echo "then $(head -c 5000 | wc -c | tr -d ' ')"`, "--pty")
	w.ok("input", id, "--text", long[:1000])
	w.fails(codec.InvalidArgument, "whole lines", "input", id, "--text", long[:4000], "--keys", "Enter")
	w.ok("input", id, "--keys", "Enter")
	w.awaitLine(id, "raw", 1)
	w.ok("input", id, "--text", long)
	contains(t, w.receives(id).Results[0].Result, "got 1000", "then 5000")

	check(t, os.WriteFile(w.path("long"), []byte(long), 0o600))
	w.fails(codec.InvalidArgument, "whole lines", "start", "cat", "a test job", "--pty", "--stdin_file", "long")
}
