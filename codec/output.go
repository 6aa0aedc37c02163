package codec

import (
	"regexp"
	"regexp/syntax"
)

// maxPatternSteps bounds the size of a compiled pattern. Matching may take that many
// steps for each byte of output.
const maxPatternSteps = 2000

// IsView reports whether the parameters ask for lines or a screen, rather than for bytes.
func (p *OutputParams) IsView() bool { return p.Grep != "" || p.Lines != nil || p.Screen }

// Check refuses a bad pattern, and parameters that do not go together.
func (p *OutputParams) Check() error {
	switch {
	case p.Around != 0 && p.Grep == "":
		return InvalidArgument.Errorf("around needs grep")
	case p.Screen && (p.Grep != "" || p.Lines != nil || p.Offset != 0):
		return InvalidArgument.Errorf("screen does not go with grep, lines or offset")
	}
	_, err := SearchPattern("grep", p.Grep)
	return err
}

// Check refuses the parameters that only output takes.
func (p *LogsParams) Check() error {
	if p.IsView() || p.Around != 0 {
		return InvalidArgument.Errorf("logs returns exact bytes; grep, around, lines and screen belong to output")
	}
	return nil
}

// SearchPattern is like Pattern, but also refuses one that is too costly to run over all
// of a job's output.
func SearchPattern(param, expression string) (*regexp.Regexp, error) {
	pattern, err := Pattern(param, expression)
	if pattern == nil {
		return nil, err
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, InvalidArgument.Errorf("%s: %v", param, err)
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, InvalidArgument.Errorf("%s: %v", param, err)
	}
	if steps := len(program.Inst); steps > maxPatternSteps {
		return nil, InvalidArgument.Errorf("%s is too costly: it may take %d steps for each byte, and the limit is %d; use fewer alternatives, or + or * in place of large counts",
			param, steps, maxPatternSteps)
	}
	return pattern, nil
}
