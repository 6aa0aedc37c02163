package marshal

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"
)

// UnpackStrict is like Unpack, but refuses fields that v lacks.
func UnpackStrict(body []byte, maxDepth int, v any) error {
	if err := checkPacked(body, maxDepth); err != nil {
		return err
	}
	return decodePacked(body, v, true)
}

// Field is one field of a body, still encoded. Its bounds have been checked.
type Field struct {
	format Format
	raw    []byte
}

// Decode decodes the field into v. A field without a value leaves v as it is.
func (f Field) Decode(v any) error {
	if len(f.raw) == 0 {
		return nil
	}
	return f.format.decode(f.raw, v)
}

// Fields splits a body into its fields, so that each can be decoded by itself.
func (f Format) Fields(body []byte, maxDepth int) (map[string]Field, error) {
	if f == MessagePack {
		if err := checkPacked(body, maxDepth); err != nil {
			return nil, err
		}
		return splitAs[msgpack.RawMessage](f, body)
	}
	if body = bytes.TrimSpace(bytes.TrimPrefix(body, byteOrderMark)); len(body) == 0 {
		return nil, nil
	}
	if err := CheckJSONDepth(body, maxDepth); err != nil {
		return nil, err
	}
	return splitAs[json.RawMessage](f, body)
}

func splitAs[Raw ~[]byte](f Format, body []byte) (map[string]Field, error) {
	var raw map[string]Raw
	if err := f.decode(body, &raw); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, errors.New("it is not JSON: " + syntax.Error() + " at byte " + strconv.FormatInt(syntax.Offset, 10))
		}
		return nil, errors.New("it is not an object of named parameters")
	}
	fields := make(map[string]Field, len(raw))
	for name, value := range raw {
		fields[name] = Field{format: f, raw: value}
	}
	return fields, nil
}
