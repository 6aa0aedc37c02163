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
	"github.com/jobcar/jobcar/internal/toolcall"
)

// coerce converts each argument of the wrong type whose meaning is unambiguous, since
// models often send "true" for true. Any other is left for binding to refuse.
func (a arguments) coerce(params []protocol.Param) {
	for _, p := range params {
		raw, given := a[p.Name]
		if !given {
			continue
		}
		value := decodeExact(raw)
		if text, isText := value.(string); isText && strings.TrimSpace(text) == "" && (p.Type.Kind() != reflect.String || p.Name == "schema") {
			delete(a, p.Name) // a placeholder for "not given"
		} else if converted, ok := convert(p, value); ok {
			a[p.Name] = marshal.JSON.Encode(converted)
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

// convert returns a value as the type of its parameter, and whether that is
// unambiguous.
func convert(p protocol.Param, value any) (converted any, ok bool) {
	kind := p.Type.Kind()
	if kind == reflect.Pointer {
		kind = p.Type.Elem().Kind()
	}
	text, isScalar := scalarText(value)
	word := strings.ToLower(strings.TrimSpace(text))
	switch {
	case p.Type == reflect.TypeFor[codec.RawJSON]():
		// A schema cannot be a string, so a string must be its JSON text. Other JSON can be one.
		return json.RawMessage(text), p.Name == "schema" && strings.HasPrefix(word, "{") && json.Valid([]byte(text))
	case p.Name == jobsParam:
		return json.RawMessage(text), strings.HasPrefix(word, "[") && json.Valid([]byte(text))
	case p.Secret:
		return toSecrets(p, value)
	case len(p.OneOf) > 0:
		return word, slices.Contains(p.OneOf, word)
	case kind == reflect.String:
		return text, isScalar
	case kind == reflect.Bool:
		return word == "true" || word == "1", slices.Contains([]string{"true", "false", "1", "0"}, word)
	case kind == reflect.Slice:
		return toList(p, value)
	case kind == reflect.Map:
		return toVariables(value)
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

// toList accepts a list, a list that was sent as JSON text, or a single word.
func toList(p protocol.Param, value any) ([]string, bool) {
	if text, isScalar := scalarText(value); isScalar {
		if !strings.HasPrefix(strings.TrimSpace(text), "[") {
			// Spaces or commas may mean several items, which is ambiguous. In args, commas do not.
			several := strings.ContainsFunc(text, unicode.IsSpace) || p.Name != "args" && strings.Contains(text, ",")
			return []string{text}, !several
		}
		value = decodeExact([]byte(text))
	}
	items, ok := value.([]any)
	words := make([]string, len(items))
	for i, item := range items {
		if words[i], ok = scalarText(item); !ok {
			break
		}
	}
	return words, ok
}

// toSecrets accepts what toVariables does, and also a NAME alone, whose value is filled in later.
func toSecrets(p protocol.Param, value any) (map[string]string, bool) {
	entries, isList := toList(p, value)
	if text, _ := value.(string); !isList || strings.HasPrefix(strings.TrimSpace(text), "{") {
		return toVariables(value)
	}
	secrets := map[string]string{}
	for _, entry := range entries {
		name, text, hasValue := strings.Cut(entry, "=")
		if !hasValue {
			text = toolcall.InheritedSecret
		}
		secrets[name] = text
	}
	return secrets, true
}

// toVariables accepts an object of variables, its JSON text, or a list of NAME=value.
func toVariables(value any) (map[string]string, bool) {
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
