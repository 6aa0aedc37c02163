package codec

import (
	"bytes"
	"encoding/json"
)

// IDList is a list of ids. A JSON request may have a single id in its place.
type IDList []string

// UnmarshalJSON reads a string or an array.
func (l *IDList) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		*l = IDList{""}
		return json.Unmarshal(text, &(*l)[0])
	}
	return json.Unmarshal(text, (*[]string)(l))
}
