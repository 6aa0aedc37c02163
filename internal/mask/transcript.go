package mask

import (
	"bytes"
	"encoding/json"
	"regexp"

	"github.com/jobcar/jobcar/internal/marshal"
)

var jsonString = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"`)

// Transcript masks the content of a transcript's file. That is often JSON, in which
// any character of a secret may be escaped. If the file is not complete, an end that may
// be the beginning of a secret is left out.
func Transcript(secrets []string, file []byte, complete bool) []byte {
	// Sharing one stream spares preparing the secrets for each string. The NUL ends any match.
	values := NewStream(secrets)
	file = jsonString.ReplaceAllFunc(marshal.DecodeText(file), func(quoted []byte) []byte {
		var text string
		if bytes.IndexByte(quoted, '\\') < 0 || json.Unmarshal(quoted, &text) != nil {
			return quoted
		}
		masked := bytes.TrimSuffix(values.Next([]byte(text+"\x00")), []byte{0})
		if string(masked) == text {
			return quoted
		}
		return quote(string(masked))
	})
	whole := NewStream(secrets)
	file = whole.Next(file)
	if complete {
		file = append(file, whole.Flush()...)
	}
	return file
}
