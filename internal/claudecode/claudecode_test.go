package claudecode

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var handed = map[string][]string{
	`jobcar get "$ID"`:                          {},
	`echo start 'rm x'`:                         {},
	`npx jobcar@latest run 'rm x'`:              {"rm x"},
	`jobcar start 'rm x'`:                       {"rm x"},
	`./bin/job"car" --home h run rm\ x`:         {"rm x"},
	`jobcar start --command="rm $X" --pty`:      {"rm $X"},
	`jobcar start rm --args a --args='b c'`:     {"rm a 'b c'"},
	`jobcar daemon start -- rm 'a b'`:           {"rm", "rm 'a b'"},
	`echo $(nice jobcar run $'rm\x20x')`:        {"rm x"},
	`sh -c "jobcar run \"jobcar run 'rm x'\""`:  {"jobcar run 'rm x'", "rm x"},
	`jobcar input shell --text 'rm x' --keys a`: {"a", "rm x", "shell"},
}

func TestHandedToJobcar(t *testing.T) {
	for script, want := range handed {
		if got := HandedToJobcar(script); !slices.Equal(got, want) {
			t.Errorf("%s: %q, not %q", script, got, want)
		}
	}
	deep := strings.Repeat(`a"$(`, 60) + "jobcar run x" + strings.Repeat(`)"`, 60)
	if got := HandedToJobcar(deep); !slices.Equal(got, []string{"x"}) {
		t.Errorf("deep: %q", got)
	}
}

func FuzzHandedToJobcar(f *testing.F) {
	for script := range handed {
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script string) {
		if slices.Contains(HandedToJobcar(script), "") {
			t.Error("an empty command")
		}
	})
}

func TestLimitsInSettings(t *testing.T) {
	for text, limited := range map[string]bool{
		``: false,
		`{"permissions":{"allow":["Read","mcp__jobcar"],"deny":["WebFetch"]}}`:      false,
		`{"permissions":{"allow":["Bash","Bash(ls)"]},"sandbox":{"enabled":false}}`: false,
		`{"hooks":{"PreToolUse":[{"matcher":"mcp__jobcar__.*"}]}}`:                  false,
		`{"permissions":{"allow":["Bash(ls)"]}}`:                                    true,
		`{"permissions":{"ask":["Read(.env)"]}}`:                                    true,
		`{"permissions":{"deny":["*"]}}`:                                            true,
		`{"hooks":{"PreToolUse":[{"matcher":"*"}]}}`:                                true,
		`{"hooks":{"PreToolUse":[{}]}}`:                                             true,
		"\ufeff{\r\n\"sandbox\":{\"enabled\":true}}":                                true,
		`{"permissions":`: true,
	} {
		if limit := parseSource("file", []byte(text)).limit(); (limit != "") != limited {
			t.Errorf("%s: the limit is %q", text, limit)
		}
	}
}

func TestLimitsOnTheCommandLine(t *testing.T) {
	for line, limited := range map[string]bool{
		"claude|-p|use Bash(ls)|--allowedTools|mcp__jobcar": false,
		"claude|--tools|Read|Bash":                          false,
		"claude|--tools|":                                   true,
		"claude|--allowed-tools=Read,Bash(git log *)":       true,
		"claude|--disallowedTools|WebFetch|Bash(rm *)|-p":   true,
		`claude|--settings|{"sandbox":{"enabled":true}}|hi`: true,
	} {
		found := slices.ContainsFunc(flagSources(strings.Split(line, "|")), func(s source) bool { return s.limit() != "" })
		if found != limited {
			t.Errorf("%s: limited is %v", line, found)
		}
	}
}

// A command that the model has run is a descendant of Claude Code, and no child of it.
func TestOnlyASiblingPassesForTheMod(t *testing.T) {
	if path := os.Getenv("IMPOSTOR_SOCKET"); path != "" {
		listen(t, path)
		fmt.Println("listening")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	listen(t, relayPath("own"))
	if conn := dialMod("own"); conn == nil || conn.Close() != nil {
		t.Error("a process with the same parent was not believed")
	}

	impostor := exec.Command(os.Args[0], "-test.run", t.Name())
	impostor.Env = append(os.Environ(), "IMPOSTOR_SOCKET="+relayPath("other"))
	stdin, stdinErr := impostor.StdinPipe()
	stdout, stdoutErr := impostor.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, impostor.Start()); err != nil {
		t.Fatal(err)
	}
	if line, err := bufio.NewReader(stdout).ReadString('\n'); line != "listening\n" {
		t.Errorf("the impostor said %q: %v", line, err)
	}
	if dialMod("other") != nil {
		t.Error("a process with another parent was believed")
	}
	if err := errors.Join(stdin.Close(), impostor.Wait()); err != nil {
		t.Error(err)
	}
}

func listen(t *testing.T, path string) {
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
}
