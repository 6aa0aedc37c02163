package structured

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// failure is what is wrong with one value: an error, or one for each of the
// alternatives that the value could have met.
type failure []*jsonschema.ValidationError

// firstFailure picks one failure from the validator's tree of them, the same one
// each time. Among alternatives it takes the one that got furthest into the data,
// as that is most likely the one that was meant.
func firstFailure(err *jsonschema.ValidationError) failure {
	const maxAlternatives = 5
	alternatives := false
	switch err.ErrorKind.(type) {
	case *kind.AnyOf, *kind.OneOf:
		alternatives = true
	case *kind.Contains, *kind.MinContains, *kind.PropertyNames:
		return failure{err} // its causes are not faults of the values that they name
	}
	if len(err.Causes) == 0 {
		return failure{err}
	}
	best := firstFailure(err.Causes[0])
	for _, cause := range err.Causes[1:] {
		next := firstFailure(cause)
		order := slices.CompareFunc(next.path(), best.path(), compareSteps)
		switch {
		case !alternatives && order < 0, alternatives && len(next.path()) > len(best.path()):
			best = next
		case alternatives && order == 0 && len(best) < maxAlternatives:
			best = append(best, next...)
		}
	}
	return best
}

// compareSteps puts item 9 before item 10.
func compareSteps(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

func (f failure) path() []string { return f[0].InstanceLocation }

func (f failure) String() string {
	var reasons []string
	for _, err := range f {
		if reason := describe(err.ErrorKind); !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	return fmt.Sprintf("at %s: %s", pointer(f.path()), strings.Join(reasons, "; or "))
}

// describe words an error. The validator's own words round numbers to floats.
func describe(reason jsonschema.ErrorKind) string {
	compared := func(got, want *big.Rat) string {
		return fmt.Sprintf("%s: got %s, want %s", reason.KeywordPath()[0], decimal(got), decimal(want))
	}
	switch reason := reason.(type) {
	case *kind.Minimum:
		return compared(reason.Got, reason.Want)
	case *kind.Maximum:
		return compared(reason.Got, reason.Want)
	case *kind.ExclusiveMinimum:
		return compared(reason.Got, reason.Want)
	case *kind.ExclusiveMaximum:
		return compared(reason.Got, reason.Want)
	case *kind.MultipleOf:
		return compared(reason.Got, reason.Want)
	case *kind.FalseSchema:
		return "the schema allows no value here"
	case *kind.AdditionalProperties:
		slices.Sort(reason.Properties)
	}
	return strings.ReplaceAll(reason.LocalizedString(message.NewPrinter(language.English)), schemaURL, "")
}

var escapeStep = strings.NewReplacer("~", "~0", "/", "~1")

// pointer writes a path as a JSON pointer, and the root as "/".
func pointer(path []string) string {
	steps := make([]string, len(path))
	for i, step := range path {
		steps[i] = escapeStep.Replace(step)
	}
	return "/" + strings.Join(steps, "/")
}
