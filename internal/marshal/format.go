// Package marshal encodes and decodes jobcar's two formats, MessagePack and JSON.
//
// Every type has one set of field names, its json tags, in both formats. Decoding
// checks depth and declared lengths first, so it is safe on any input.
package marshal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/jobcar/jobcar/codec"
)

// Format is an encoding.
type Format int

// MessagePack is used between jobcar's own processes. A request in JSON is answered in JSON.
const (
	MessagePack Format = iota
	JSON
)

// MaxDepth is how deeply a body may nest, unless a setting says otherwise.
const MaxDepth = 64

var byteOrderMark = []byte("\ufeff")

// Detect tells a body's format by its first byte: bodies are maps, and no
// MessagePack map starts like text. An empty body counts as JSON.
func Detect(body []byte) Format {
	if len(body) == 0 || body[0] < 0x80 || bytes.HasPrefix(body, byteOrderMark) {
		return JSON
	}
	return MessagePack
}

// Encode encodes one of jobcar's own types. Those can always be encoded, so a failure
// is a bug, and panics.
func (f Format) Encode(v any) []byte {
	buf := buffers.Get().(*bytes.Buffer)
	f.EncodeInto(buf, v)
	if buf.Cap() > maxPooledBytes {
		return buf.Bytes()
	}
	defer buffers.Put(buf)
	return bytes.Clone(buf.Bytes())
}

// EncodeInto is Encode into buf, replacing its content.
func (f Format) EncodeInto(buf *bytes.Buffer, v any) {
	buf.Reset()
	var err error
	if f == JSON {
		enc := json.NewEncoder(buf)
		enc.SetEscapeHTML(false)
		err = enc.Encode(v)
		buf.Truncate(max(buf.Len()-1, 0)) // the encoder adds a newline
	} else {
		enc := msgpack.GetEncoder()
		defer msgpack.PutEncoder(enc)
		enc.Reset(buf)
		enc.SetCustomStructTag("json")
		enc.UseCompactInts(true)
		err = enc.Encode(v)
	}
	if err != nil {
		panic(fmt.Sprintf("marshal: encode %T: %v", v, err))
	}
}

// buffers are reused for encoding, so that a small body costs one allocation of its own size.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// maxPooledBytes is the size above which a buffer is not reused.
const maxPooledBytes = 64 << 10

// Pack encodes v as MessagePack.
func Pack(v any) []byte { return MessagePack.Encode(v) }

// Unpack decodes MessagePack into v. It skips fields that v lacks, so that a
// later version may add some.
func Unpack(body []byte, v any) error {
	if err := checkPacked(body, MaxDepth); err != nil {
		return err
	}
	return MessagePack.decode(body, v)
}

// UnpackVersioned is Unpack for stored data, whose field "v" is its format version.
func UnpackVersioned(what string, known int, body []byte, v any) error {
	var head struct {
		Version int `json:"v"`
	}
	err := Unpack(body, &head)
	if err == nil {
		if err := CheckVersion(what, head.Version, known); err != nil {
			return err
		}
		err = MessagePack.decode(body, v)
	}
	if err != nil {
		return codec.Internal.Errorf("%s is damaged: %v", what, err)
	}
	return nil
}

// decode takes a body whose bounds have been checked.
func (f Format) decode(body []byte, v any) error {
	if f == JSON {
		return json.Unmarshal(body, v)
	}
	return decodePacked(body, v, false)
}

func decodePacked(body []byte, v any, strict bool) error {
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(bytes.NewReader(body))
	dec.SetCustomStructTag("json")
	dec.DisallowUnknownFields(strict)
	dec.DisableAllocLimit(true) // the lengths have been checked
	return dec.Decode(v)
}

// ToJSON renders any body as JSON.
func ToJSON(body []byte) ([]byte, error) {
	if Detect(body) == JSON {
		body = bytes.TrimSpace(bytes.TrimPrefix(body, byteOrderMark))
		if len(body) > 0 && !json.Valid(body) {
			return nil, codec.InvalidArgument.Errorf("the input is neither a MessagePack map nor JSON")
		}
		return body, nil
	}
	var value any
	if err := Unpack(body, &value); err != nil {
		return nil, codec.InvalidArgument.Errorf("cannot decode MessagePack: %v", err)
	}
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(value); err != nil {
		return nil, codec.InvalidArgument.Errorf("the input has no JSON form: %v", err)
	}
	return bytes.TrimSpace(buf.Bytes()), nil
}

// CheckVersion refuses data whose format version is newer than the known one.
func CheckVersion(what string, found, known int) error {
	if found > known {
		return codec.Internal.Errorf("%s has format version %d, and this jobcar reads up to %d: upgrade jobcar", what, found, known)
	}
	return nil
}
