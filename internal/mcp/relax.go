package mcp

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// relax rewrites each argument of the wrong type that has one plain meaning, as
// models often send "true" for true. Any other is left for binding to refuse.
func (a arguments) relax(params []protocol.Param) {
	for _, p := range params {
		raw, given := a[p.Name]
		if !given {
			continue
		}
		value := decodeExact(raw)
		if text, isText := value.(string); isText && strings.TrimSpace(text) == "" && (p.Type.Kind() != reflect.String || p.Name == "schema") {
			delete(a, p.Name) // a placeholder for "not given"
		} else if meant, plain := meaning(p, value); plain {
			a[p.Name] = marshal.JSON.Encode(meant)
		}
	}
}

// decodeExact returns nil for what is not JSON. It keeps each number's digits.
func decodeExact(raw []byte) (value any) {
	if json.Valid(raw) {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
	}
	return value
}

func meaning(p protocol.Param, value any) (meant any, plain bool) {
	kind := p.Type.Kind()
	if kind == reflect.Pointer {
		kind = p.Type.Elem().Kind()
	}
	text, isScalar := scalarText(value)
	word := strings.ToLower(strings.TrimSpace(text))
	switch {
	case p.Type == reflect.TypeFor[codec.RawJSON]():
		// A string is no schema, but it is data like any other.
		return json.RawMessage(text), p.Name == "schema" && strings.HasPrefix(word, "{") && json.Valid([]byte(text))
	case len(p.OneOf) > 0:
		return word, slices.Contains(p.OneOf, word)
	case kind == reflect.String:
		return text, isScalar
	case kind == reflect.Bool:
		return word == "true" || word == "1", slices.Contains([]string{"true", "false", "1", "0"}, word)
	case kind == reflect.Slice:
		return list(p, value)
	case kind == reflect.Map:
		return variables(value)
	}
	number, err := strconv.ParseFloat(word, 64)
	return int64(number), err == nil && number == math.Trunc(number) && math.Abs(number) < 1<<53
}

func scalarText(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case json.Number:
		return value.String(), true
	case bool:
		return strconv.FormatBool(value), true
	}
	return "", false
}

// list takes a list that was sent as its JSON text, or a single word.
func list(p protocol.Param, value any) ([]string, bool) {
	if text, isScalar := scalarText(value); isScalar {
		if !strings.HasPrefix(strings.TrimSpace(text), "[") {
			// Only in args is a comma plainly no separator.
			several := strings.ContainsFunc(text, unicode.IsSpace) || p.Name != "args" && strings.Contains(text, ",")
			return []string{text}, !several
		}
		value = decodeExact([]byte(text))
	}
	items, plain := value.([]any)
	words := make([]string, len(items))
	for i, item := range items {
		if words[i], plain = scalarText(item); !plain {
			break
		}
	}
	return words, plain
}

// variables takes an object of variables as its JSON text, or as a list of NAME=value.
func variables(value any) (map[string]string, bool) {
	if text, isText := value.(string); isText {
		value = decodeExact([]byte(text))
	}
	env := map[string]string{}
	switch value := value.(type) {
	case map[string]any:
		for name, item := range value {
			text, isScalar := scalarText(item)
			if !isScalar {
				return nil, false
			}
			env[name] = text
		}
	case []any:
		for _, item := range value {
			entry, _ := item.(string)
			name, text, found := strings.Cut(entry, "=")
			if !found {
				return nil, false
			}
			env[name] = text
		}
	default:
		return nil, false
	}
	return env, true
}
