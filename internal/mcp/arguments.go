package mcp

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// arguments are those of a tool call, or of one job of a group, each still encoded.
type arguments map[string]json.RawMessage

// text returns an argument if it is a string. Binding reports one that is not.
func (a arguments) text(name string) (text string) {
	_ = json.Unmarshal(a[name], &text)
	return text
}

// has reports whether an argument is given, and is no empty placeholder.
func (a arguments) has(name string) bool {
	return !slices.Contains([]string{"", `""`, "[]"}, string(a[name]))
}

func (a arguments) dropNulls() {
	maps.DeleteFunc(a, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
}

// settle refuses an argument that is not among params, and gives the others their types.
// taker is what an error says takes the parameters.
func (a arguments) settle(taker string, params []protocol.Param) error {
	a.dropNulls()
	var names []string
	for _, p := range params {
		names = append(names, p.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		if !slices.Contains(names, name) {
			return codec.InvalidArgument.Errorf("unknown parameter %.64q; %s takes [%s]", name, taker, strings.Join(names, ", "))
		}
	}
	a.coerce(params)
	return nil
}
