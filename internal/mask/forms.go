package mask

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// Marker stands where a secret was.
const Marker = "***"

// minLine is the length from which one line of a secret is masked by itself. A shorter
// one, such as a lone brace, is common in harmless output.
const minLine = 8

// forms returns the texts to look for: each secret, without the white space around it,
// as it reads inside a JSON string, and line by line.
func forms(secrets []string) (all []string) {
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		quoted := quote(secret)
		all = append(all, secret, string(quoted[1:len(quoted)-1]))
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); len(line) >= minLine {
				all = append(all, line)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// quote returns text as a JSON string, with only the escapes that JSON requires.
func quote(text string) []byte {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // every string can be encoded
	return bytes.TrimSuffix(quoted.Bytes(), []byte("\n"))
}
