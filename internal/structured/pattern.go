package structured

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// compilePattern reads a pattern as JSON Schema asks: ECMA-262, with the flag u.
//
// Generators copy patterns from their own language, so two other readings are
// tried for one that is not valid so. Go's syntax, which is also Rust's and near
// to Python's, comes first: ECMA-262 without the flag would take \z for a "z".
func compilePattern(source string, b *budget) (jsonschema.Regexp, error) {
	const (
		maxBytes     = 32 << 10
		maxBacktrack = 8 << 20 // integers
	)
	if len(source) > maxBytes {
		return nil, fmt.Errorf("it has over %d bytes", maxBytes)
	}
	b.check()
	stack := regexp2.OptionMaxBacktrackingStackSize(maxBacktrack)
	compiled, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, stack)
	// A class such as [[:alpha:]] is an error with the flag, but this engine lets it by.
	if err != nil || strings.Contains(source, "[[:") {
		if other, err := regexp.Compile(source); err == nil {
			return other, nil
		}
		compiled, err = regexp2.Compile(source, regexp2.ECMAScript, stack)
	}
	if err != nil {
		return nil, err
	}
	return &pattern{Regexp: compiled, budget: b}, nil
}

// pattern is a backtracking regular expression that is held to a budget.
type pattern struct {
	*regexp2.Regexp
	budget *budget
}

func (p *pattern) MatchString(text string) bool {
	p.budget.check()
	p.MatchTimeout = time.Until(p.budget.deadline)
	matched, err := p.Regexp.MatchString(text)
	if errors.Is(err, regexp2.ErrMatchTimeout) {
		panic(stopped(fmt.Sprintf("the pattern %.100q takes over %v", p.String(), p.budget.allowed.Round(time.Second))))
	} else if err != nil {
		panic(stopped(fmt.Sprintf("the pattern %.100q takes too much memory", p.String())))
	}
	return matched
}
