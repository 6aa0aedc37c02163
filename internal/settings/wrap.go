package settings

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/jobcar/jobcar/codec"
)

const jobArguments = `"$@"`

// WrapScript returns the shell script that runs its arguments under the setting wrap.
func WrapScript(wrap string) string { return "exec " + wrap + " " + jobArguments }

// checkWrap refuses a wrapper that the job would not be appended to, as after a comment or a semicolon.
func checkWrap(wrap string) error {
	if wrap == "" {
		return nil
	}
	script := WrapScript(wrap)
	file, err := syntax.NewParser(syntax.Variant(syntax.LangPOSIX)).Parse(strings.NewReader(script), "")
	if err != nil {
		return codec.InvalidArgument.Errorf("wrap is not a command that sh can read: %v", err)
	}
	if len(file.Stmts) == 1 {
		call, isCall := file.Stmts[0].Cmd.(*syntax.CallExpr)
		if isCall && len(call.Args) > 2 && script[call.Args[len(call.Args)-1].Pos().Offset():] == jobArguments {
			return nil
		}
	}
	return codec.InvalidArgument.Errorf("wrap must be one program with its arguments, to which the job is appended; put anything more in a script")
}
