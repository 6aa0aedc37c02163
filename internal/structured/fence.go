package structured

import (
	"bytes"
	"encoding/json"
	"regexp"
	"sync"
)

var openingFence = sync.OnceValue(func() *regexp.Regexp {
	// Any word may name the language on a line of its own. Before a value on the
	// same line only "json" can, since "true" is a value.
	return regexp.MustCompile("^\\s*(`{3,}|~{3,})(?:[ \t]*[A-Za-z][\\w+-]*[ \t]*[\r\n]|[ \t]*(?i:json))?")
})

// unfence returns where the content starts and ends in a text that is one
// Markdown code block and nothing else. For any other text, that is all of it.
func unfence(text []byte) (start, end int) {
	opening := openingFence().FindSubmatch(text)
	if opening == nil {
		return 0, len(text)
	}
	start = len(opening[0])
	fence := opening[1]
	content := bytes.TrimRight(text[start:], " \t\r\n")
	if !bytes.HasSuffix(content, fence) {
		return 0, len(text)
	}
	return start, start + len(bytes.TrimRight(content, string(fence[:1])))
}

// UnquoteFence returns the value in a JSON string that holds nothing but one
// fenced JSON value. A request in JSON has no other way to carry a fence. Any other
// data is returned as it is.
func UnquoteFence(data []byte, maxDepth int) []byte {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return data
	}
	if start, _ := unfence([]byte(text)); start > 0 {
		if value, err := Parse([]byte(text), maxDepth); err == nil {
			return value
		}
	}
	return data
}
