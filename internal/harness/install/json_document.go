package install

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// document is a JSON settings file. Editing it leaves every other byte as it was,
// and lays out what it adds like the rest.
type document struct {
	root            hujson.Value
	top             *hujson.Object
	newline, indent string
}

func parseDocument(text []byte) (d *document, err error) {
	d = &document{newline: "\n", indent: "  "}
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	if bytes.Contains(text, []byte("\r\n")) {
		d.newline = "\r\n"
	}
	// The harnesses read strict JSON, and would ignore a file with a comment in it.
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); bad {
		return nil, fmt.Errorf("it is not JSON: line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), syntax)
	}
	if d.root, err = hujson.Parse(text); err != nil {
		return nil, err
	}
	d.top, _ = d.root.Value.(*hujson.Object)
	if d.top == nil {
		return nil, errors.New("it is not a JSON object")
	}
	if len(d.top.Members) > 0 {
		lead := string(d.top.Members[0].Name.BeforeExtra)
		if at := strings.LastIndexByte(lead, '\n'); at >= 0 {
			d.indent = lead[at+1:]
		} else {
			d.newline = ""
			d.indent = ""
		}
	}
	return d, nil
}

// text returns the document, or nothing if it has no members.
func (d *document) text() []byte {
	if len(d.top.Members) == 0 {
		return nil
	}
	return d.root.Pack()
}

// lead returns the line break and indentation of an item at the given depth.
func (d *document) lead(depth int) hujson.Extra {
	return hujson.Extra(d.newline + strings.Repeat(d.indent, depth))
}

// value encodes v, indented for the given depth.
func (d *document) value(v any, depth int) hujson.Value {
	var text bytes.Buffer
	_ = json.Indent(&text, marshal.JSON.Encode(v), strings.Repeat(d.indent, depth), d.indent)
	value, _ := hujson.Parse(bytes.ReplaceAll(text.Bytes(), []byte("\n"), []byte(d.newline))) // it was just encoded
	return value
}

func isNamed(name string) func(hujson.ObjectMember) bool {
	return func(m hujson.ObjectMember) bool { return m.Name.Value.(hujson.Literal).String() == name }
}

// member returns the value with the given name, or nil. Of duplicates it returns the
// last, as JSON decoders do.
func member(in *hujson.Object, name string) *hujson.Value {
	for i, m := range slices.Backward(codec.OrZero(in).Members) {
		if isNamed(name)(m) {
			return &in.Members[i].Value
		}
	}
	return nil
}

// child returns a member that is an object or an array, or nil.
func child[T hujson.Object | hujson.Array](in *hujson.Object, name string) *T {
	found, _ := any(codec.OrZero(member(in, name)).Value).(*T)
	return found
}

// set sets a member of an object. Depth is that of the object's members.
func (d *document) set(in *hujson.Object, depth int, name string, v any) {
	value := d.value(v, depth)
	if old := member(in, name); old != nil {
		old.Value = value.Value
		return
	}
	if len(in.Members) == 0 {
		in.AfterExtra = d.lead(depth - 1)
	}
	value.BeforeExtra = hujson.Extra(" ")
	in.Members = append(in.Members, hujson.ObjectMember{Name: hujson.Value{BeforeExtra: d.lead(depth), Value: hujson.String(name)}, Value: value})
}

// ensure returns a member that is an object or an array. If the member is missing, it
// first adds it with the JSON in empty.
func ensure[T hujson.Object | hujson.Array](d *document, in *hujson.Object, depth int, name, empty string) (*T, error) {
	if member(in, name) == nil {
		d.set(in, depth, name, codec.RawJSON(empty))
	}
	if found := child[T](in, name); found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%q should look like %s", name, empty)
}

func (d *document) push(in *hujson.Array, depth int, v any) {
	if len(in.Elements) == 0 {
		in.AfterExtra = d.lead(depth - 1)
	}
	value := d.value(v, depth)
	value.BeforeExtra = d.lead(depth)
	in.Elements = append(in.Elements, value)
}

// prune deletes the items for which unwanted is true, and reports whether that emptied
// the list. It clears the space after the last item, since hujson would write a
// trailing comma there; value returns the part of an item that holds that space.
func prune[T any](items *[]T, value func(*T) *hujson.Value, unwanted func(T) bool) (emptied bool) {
	before := len(*items)
	*items = slices.DeleteFunc(*items, unwanted)
	if len(*items) > 0 {
		value(&(*items)[len(*items)-1]).AfterExtra = nil
	}
	return before > 0 && len(*items) == 0
}

func pruneMembers(in *hujson.Object, unwanted func(hujson.ObjectMember) bool) (emptied bool) {
	return in != nil && prune(&in.Members, func(m *hujson.ObjectMember) *hujson.Value { return &m.Value }, unwanted)
}

func pruneElements(in *hujson.Array, unwanted func(hujson.Value) bool) (emptied bool) {
	return in != nil && prune(&in.Elements, func(v *hujson.Value) *hujson.Value { return v }, unwanted)
}

// decode reads a value into a T, and ignores the parts that do not fit.
func decode[T any](value *hujson.Value) (v T) {
	if value != nil {
		_ = json.Unmarshal(value.Pack(), &v)
	}
	return v
}
