// Package structured reads the JSON that a job hands back: it parses it, holds
// it against a schema, and answers queries into it. Numbers keep every digit.
package structured

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/jobcar/jobcar/internal/marshal"
)

// Parse returns the one JSON value in text, without spaces. The value may be in
// a Markdown fence, as models write it. An error says where the text stops being JSON.
func Parse(text []byte, maxDepth int) ([]byte, error) {
	start, end := unfence(text)
	value := text[start:end]
	if err := marshal.CheckJSONDepth(value, maxDepth); err != nil {
		return nil, err
	}
	if !utf8.Valid(text) {
		at := 0
		for r, size := utf8.DecodeRune(text); r != utf8.RuneError || size > 1; r, size = utf8.DecodeRune(text[at:]) {
			at += size
		}
		return nil, notJSON(text, at, "a byte that is not UTF-8")
	}
	var compact bytes.Buffer
	if json.Compact(&compact, value) == nil {
		return compact.Bytes(), nil
	}
	err := json.Unmarshal(value, new(json.RawMessage)) // which, unlike Compact, says where
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, notJSON(text, start+max(0, int(syntax.Offset)-1), syntax.Error())
	}
	return nil, err
}

func notJSON(text []byte, at int, cause string) error {
	before := text[:at]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("not JSON at line %d, column %d: %s", line, column, cause)
}

// Indent lays out JSON that Parse returned, two spaces to a level. Large JSON is
// left as it is, since deep nesting would make it a hundred times larger.
func Indent(data []byte) string {
	const maxBytes = 64 << 10
	if len(data) > maxBytes {
		return string(data)
	}
	var indented bytes.Buffer
	_ = json.Indent(&indented, data, "", "  ") // it is valid
	return indented.String()
}
