package shellparse

import (
	"slices"
	"testing"
)

func TestSimpleCommands(t *testing.T) {
	for script, want := range map[string][]string{
		"a 1 && b 'x; y' | c &":              {"a 1", "b 'x; y'", "c"},
		"A=1 a >log; ! b":                    {"A=1 a", "A=1 a >log", "b"},
		"a \"$(b `c`)\" <(d)":                {"a \"$(b `c`)\" <(d)", "b `c`", "c", "d"},
		"f() { a; }; for i in 1; do b; done": {"a", "b"},
		"export A=$(a); B=1 # c":             {"a"},
		"a \r#; b":                           {"a \r#", "b"},
		"time a":                             {"time a", "a"},
		"a <<END\n$(b)\nEND":                 {"a", "a <<END\n$(b)\nEND", "b"},
	} {
		commands, err := SimpleCommands(script)
		var got []string
		for _, command := range commands {
			got = append(got, command.Texts...)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q has %q (%v), want %q", script, got, err, want)
		}
	}
	for _, script := range []string{"a; (b", "[[ a == @($(b)) ]]"} {
		if _, err := SimpleCommands(script); err == nil {
			t.Errorf("%q was accepted", script)
		}
	}
}
