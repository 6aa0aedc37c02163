package structured

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/codec"
)

// Path leads into a JSON value: each step is a field's name, or a list's index,
// which counts from the end if negative.
type Path []string

var queryStep = sync.OnceValue(func() *regexp.Regexp {
	const quoted = `("(?:[^"\\]|\\.)*")`
	return regexp.MustCompile(`^(?:\.([\pL\pN_$@-]+)|\.` + quoted + `|\.?\[(?:(-?\d+)|` + quoted + `)\])`)
})

// ParseQuery reads a query such as .a.b[0] or .["odd name"].
func ParseQuery(query string) (path Path, err error) {
	rest := strings.TrimSpace(query)
	if rest == "." || rest == "" {
		return nil, nil
	}
	if !strings.HasPrefix(rest, ".") && !strings.HasPrefix(rest, "[") {
		rest = "." + rest
	}
	for rest != "" {
		match := queryStep().FindStringSubmatch(rest)
		var step string
		if match == nil || match[2]+match[4] != "" && json.Unmarshal([]byte(match[2]+match[4]), &step) != nil {
			return nil, codec.InvalidArgument.Errorf(`q: cannot read %.40q; a query is a path, such as .a.b[0] or .["a b"]`, rest)
		}
		path = append(path, step+match[1]+match[3])
		rest = rest[len(match[0]):]
	}
	return path, nil
}

// Select returns the value at path, byte for byte, or null if there is none.
func Select(data []byte, path Path) (_ []byte, err error) {
	for _, step := range path {
		var child json.RawMessage
		switch {
		case len(data) > 0 && data[0] == '{':
			var fields map[string]json.RawMessage
			err = json.Unmarshal(data, &fields)
			child = fields[step]
		case len(data) > 0 && data[0] == '[':
			if index, err := strconv.Atoi(step); err == nil {
				child = item(data, index)
			}
		}
		data = child
		if child == nil {
			return []byte("null"), err
		}
	}
	return data, nil
}

// Show returns a selected value for reading: a string raw, anything else as JSON.
func Show(value []byte) string {
	var text string
	if value[0] == '"' && json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}
