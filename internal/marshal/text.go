package marshal

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// DecodeText returns a text file's content as UTF-8, without a byte order mark.
func DecodeText(file []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file) // neither decoder fails
	return text
}
