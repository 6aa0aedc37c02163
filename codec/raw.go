package codec

import (
	"bytes"
	"encoding/json"

	"github.com/vmihailenco/msgpack/v5"
)

// RawJSON is JSON kept as its text, so that numbers keep every digit. In JSON it
// stands as the value itself, and in MessagePack as a string. Empty means none.
type RawJSON string

// MarshalJSON writes the text as it is.
func (r RawJSON) MarshalJSON() ([]byte, error) {
	if r == "" {
		return []byte("null"), nil
	}
	return []byte(r), nil
}

// UnmarshalJSON keeps the text as it is.
func (r *RawJSON) UnmarshalJSON(text []byte) error {
	*r = RawJSON(text)
	if *r == "null" {
		*r = ""
	}
	return nil
}

// DecodeMsgpack also takes a map or a list, from a client that sends the value itself.
func (r *RawJSON) DecodeMsgpack(dec *msgpack.Decoder) error {
	value, err := dec.DecodeInterfaceLoose()
	if text, isText := value.(string); isText || value == nil || err != nil {
		*r = RawJSON(text)
		return err
	}
	text, err := json.Marshal(value)
	*r = RawJSON(text)
	return err
}

// encodeJSON is json.Marshal without the escaping of <, > and &, which fill a notice.
func encodeJSON(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}
