package claudecode

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"al.essio.dev/pkg/shellescape"
	"mvdan.cc/sh/v3/syntax"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// bashCall is a tool call of jobcar's, written as the Bash tool would be given it.
type bashCall struct {
	// Command does the same as the job. It is empty if the call runs nothing.
	Command string `json:"command"`
	// Dir is where Command must run, if that is known. The mod changes to it if Bash is elsewhere.
	Dir string `json:"dir"`
	// Scripts are commands that Command runs where Claude Code does not look, such
	// as on a shell's stdin. Deny and ask rules apply to them too.
	Scripts []string `json:"scripts"`
}

// startAsBash describes a job, a daemon or a restart.
func startAsBash(start toolcall.Command) bashCall {
	script := start.Script
	call := bashCall{Command: withEnv(script, start.Env), Dir: start.Dir}
	if len(start.Env) > 0 {
		call.Scripts = append(call.Scripts, script)
	}
	return call.withStdin(start.Stdin, script)
}

// inputAsBash describes typing into a job as piping the text into its command.
func inputAsBash(input *codec.InputParams, target *codec.Job) bashCall {
	text := input.Text + string(input.Data)
	for _, key := range input.Keys {
		// Cursor and function keys are escape sequences, and type no text.
		if sequence, _ := screen.Key(key); !strings.HasPrefix(sequence, "\x1b") {
			text += sequence
		}
	}
	if controlCharacter().ReplaceAllString(text, "") == "" { // such as Ctrl-C
		return bashCall{}
	}
	script := target.Command
	if len(target.CommandArgv) > 0 {
		script = target.CommandArgv[len(target.CommandArgv)-1] // the command with its args
	}
	return bashCall{Command: script, Dir: target.WorkingDir}.withStdin(text, script)
}

var (
	// shellName finds a program that runs what it reads as commands.
	shellName = lazyRegexp(`\b(sh|ash|bash|dash|fish|ksh|zsh|SHELL|eval|source)\b`)
	// controlCharacter finds what the Bash tool does not accept in a command.
	controlCharacter = lazyRegexp(`[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]`)
)

// withStdin returns the call with text on the stdin of its script.
func (c bashCall) withStdin(text, script string) bashCall {
	if text == "" {
		return c
	}
	text = strings.ReplaceAll(text, "\r", "\n") // as a terminal reads it
	text = controlCharacter().ReplaceAllString(text, "")
	if shellName().MatchString(script) && strings.TrimSpace(text) != "" {
		c.Scripts = append(c.Scripts, text)
	}
	// Claude Code cannot judge a very long command, so long text is left out. That is
	// like a file on stdin, which it does not look into either.
	const maxShown = 4 << 10
	if len(text) > maxShown {
		text = fmt.Sprintf("[%d bytes]", len(text))
	}
	c.Command = "echo " + shellescape.Quote(strings.TrimSuffix(text, "\n")) + " | " + c.Command
	return c
}

// withEnv sets variables for the whole of a script.
func withEnv(script string, env map[string]string) string {
	if len(env) == 0 {
		return script
	}
	var assignments []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		assignments = append(assignments, name+"="+shellescape.Quote(env[name]))
	}
	prefix := strings.Join(assignments, " ")
	if isPlainCommand(script) {
		return prefix + " " + script // the form that the user's rules are written for
	}
	return "export " + prefix + " && " + script
}

// isPlainCommand reports whether a script is one program with arguments that expand to themselves.
func isPlainCommand(script string) bool {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil || len(file.Stmts) != 1 || strings.ContainsAny(script, "$`\n") {
		return false
	}
	_, isCall := file.Stmts[0].Cmd.(*syntax.CallExpr)
	return isCall && !file.Stmts[0].Negated
}

// startupVariables make a shell run something before its command. They would have no
// such effect in front of a command in the Bash tool, so a check there would miss it.
var startupVariables = []string{"BASH_ENV", "BASHOPTS", "SHELLOPTS", "PS4", "ZDOTDIR"}

// uncheckedVariable returns a name in env whose effect Claude Code cannot judge, or "".
func uncheckedVariable(env map[string]string) string {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		// Bash takes functions from names such as BASH_FUNC_ls%%.
		if slices.Contains(startupVariables, name) || !syntax.ValidName(name) {
			return name
		}
	}
	return ""
}

// lazyRegexp compiles a pattern on first use, so that commands which never use it start faster.
func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
