package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

const refPrefix = "#/$defs/"

// role says where a struct stands, which decides what is required of it.
type role int

const (
	inReply   role = iota // it has each field that is not omitempty, and a later release may add more
	asRequest             // it needs what its tags require, and may have no other fields
	inRequest             // it needs each field that is not omitempty, and may have no others
)

// builder makes schemas of Go types, and collects the named ones.
type builder struct {
	source *source
	defs   map[string]*jsonschema.Schema
}

func build(source *source) (*jsonschema.Schema, error) {
	for _, name := range source.operations {
		if !slices.ContainsFunc(operations, func(op operation) bool { return op.name == name }) {
			return nil, fmt.Errorf("add the operation %q to internal/schema/generate/operations.go", name)
		}
	}
	b := &builder{source: source, defs: map[string]*jsonschema.Schema{}}
	root := &jsonschema.Schema{
		Schema: "https://json-schema.org/draft/2020-12/schema",
		Title:  "jobcar",
		Description: "The request and the reply of each operation, as JSON on the subject jobcar.req.RUNNER.CALLER.OPERATION. " +
			"A call that fails is answered with a Failure instead.",
		Type: "object",
		Defs: b.defs,
	}
	for _, op := range operations {
		s := &jsonschema.Schema{Type: "object", Description: sentence(op.summary)}
		addProperty(s, "request", b.schemaOf(op.request, asRequest))
		addProperty(s, "reply", b.schemaOf(op.reply, inReply))
		addProperty(root, op.name, s)
	}
	b.schemaOf(reflect.TypeFor[codec.Failure](), inReply)
	b.schemaOf(reflect.TypeFor[codec.FileIndex](), inReply)
	b.defs["Result"].Properties["cause"] = &jsonschema.Schema{
		Description: "Empty in the notice of a daemon that still runs.",
		AnyOf:       []*jsonschema.Schema{b.schemaOf(reflect.TypeFor[codec.Cause](), inReply), {Enum: []any{""}}},
	}
	b.defs["Failure"].Properties["error"] = b.schemaOf(reflect.TypeFor[codec.Error](), inReply) // it is never null
	b.defs["Batch"].Required = []string{"results"}                                              // an empty batch has nothing else
	return root, nil
}

func addProperty(s *jsonschema.Schema, name string, property *jsonschema.Schema) {
	if s.Properties == nil {
		s.Properties = map[string]*jsonschema.Schema{}
	}
	s.Properties[name] = property
	s.PropertyOrder = append(s.PropertyOrder, name)
}

func (b *builder) schemaOf(t reflect.Type, r role) *jsonschema.Schema {
	textOrList := func(item *jsonschema.Schema) *jsonschema.Schema {
		return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "array", Items: item}}}
	}
	switch t { // these have their own JSON
	case reflect.TypeFor[codec.RawJSON]():
		return &jsonschema.Schema{}
	case reflect.TypeFor[[]byte]():
		return &jsonschema.Schema{Type: "string", ContentEncoding: "base64"}
	case reflect.TypeFor[codec.IDList]():
		return textOrList(&jsonschema.Schema{Type: "string"})
	case reflect.TypeFor[codec.JobLines]():
		return textOrList(b.schemaOf(reflect.TypeFor[GroupJob](), asRequest))
	case reflect.TypeFor[codec.Content]():
		return textOrList(b.schemaOf(reflect.TypeFor[ContentBlock](), r))
	}
	switch t.Kind() {
	case reflect.Pointer:
		return b.schemaOf(t.Elem(), r)
	case reflect.Slice:
		return &jsonschema.Schema{Type: "array", Items: b.schemaOf(t.Elem(), r)}
	case reflect.Map:
		return &jsonschema.Schema{Type: "object", AdditionalProperties: b.schemaOf(t.Elem(), r)}
	case reflect.Struct:
		return b.define(t, func(s *jsonschema.Schema) { b.fillObject(s, t, r) })
	case reflect.String:
		if len(b.source.constants[keyOf(t)]) > 0 {
			return b.define(t, func(s *jsonschema.Schema) { b.fillEnum(s, t) })
		}
		return &jsonschema.Schema{Type: "string"}
	case reflect.Bool:
		return &jsonschema.Schema{Type: "boolean"}
	case reflect.Float32, reflect.Float64:
		return &jsonschema.Schema{Type: "number"}
	case reflect.Int, reflect.Int32, reflect.Int64, reflect.Uint, reflect.Uint32, reflect.Uint64:
		return &jsonschema.Schema{Type: "integer"}
	}
	panic("no schema is known for " + t.String())
}

// define returns a reference to a named type, and has its schema filled in the first time.
func (b *builder) define(t reflect.Type, fill func(*jsonschema.Schema)) *jsonschema.Schema {
	if b.defs[t.Name()] == nil {
		s := &jsonschema.Schema{Description: describe(withoutSubject(b.source.comments[keyOf(t)], t.Name()), t)}
		b.defs[t.Name()] = s
		fill(s)
	}
	return &jsonschema.Schema{Ref: refPrefix + t.Name()}
}

func (b *builder) fillEnum(s *jsonschema.Schema, t reflect.Type) {
	s.Type = "string"
	s.Description += "\n"
	for _, c := range b.source.constants[keyOf(t)] {
		if !slices.Contains(hidden[t.Name()], c.value) {
			s.Enum = append(s.Enum, c.value)
			s.Description += strings.TrimSuffix(fmt.Sprintf("\n- `%s`: %s", c.value, describe(c.comment, t)), ": ")
		}
	}
}

func (b *builder) fillObject(s *jsonschema.Schema, t reflect.Type, r role) {
	s.Type = "object"
	inner := inReply
	if r != inReply {
		inner = inRequest
		s.AdditionalProperties = &jsonschema.Schema{Not: &jsonschema.Schema{}}
	}
	params := protocol.ParamsOf(reflect.New(t).Interface())
	for _, field := range reflect.VisibleFields(t) {
		name := jsonName(field)
		if name == "" || slices.Contains(hidden[t.Name()], name) {
			continue
		}
		param := params[slices.IndexFunc(params, func(p protocol.Param) bool { return p.Name == name })]
		always := !strings.Contains(field.Tag.Get("json"), ",omit")
		property := b.schemaOf(field.Type, inner)
		// A list or bytes that may be nil in a reply has the tag nullable.
		if always && (field.Type.Kind() == reflect.Pointer || field.Tag.Get("nullable") != "") {
			property = &jsonschema.Schema{AnyOf: []*jsonschema.Schema{property, {Type: "null"}}}
		}
		property.Description = b.describeField(t, field)
		addTags(property, param, r)
		switch {
		case param.Required && len(param.Unless) > 0:
			s.AllOf = append(s.AllOf, anyGiven(append([]string{name}, param.Unless...)))
			property.Description += " Required, unless `" + strings.Join(param.Unless, "` or `") + "` is given."
		case param.Required, always && r != asRequest:
			s.Required = append(s.Required, name)
		}
		addProperty(s, name, property)
	}
}

// describeField describes a field that t has, or has from a struct that it embeds.
func (b *builder) describeField(t reflect.Type, field reflect.StructField) string {
	declaredIn := t
	if depth := len(field.Index) - 1; depth > 0 {
		declaredIn = t.FieldByIndex(field.Index[:depth]).Type
	}
	comment := b.source.comments[keyOf(declaredIn)+"."+field.Name]
	return describe(cmp.Or(field.Tag.Get("help"), withoutSubject(comment, field.Name)), t)
}

// addTags adds to a property what the tags of its field say.
func addTags(property *jsonschema.Schema, param protocol.Param, r role) {
	if property.Ref == "" {
		for _, value := range param.OneOf {
			property.Enum = append(property.Enum, value)
		}
	}
	if property.Type == "integer" && r == asRequest {
		property.Minimum = new(0.0)
	}
	switch {
	case param.Default == "":
	case property.Type == "integer":
		property.Default = json.RawMessage(param.Default)
	default:
		property.Default = json.RawMessage(strconv.Quote(param.Default))
	}
}

func anyGiven(names []string) *jsonschema.Schema {
	s := &jsonschema.Schema{}
	for _, name := range names {
		s.AnyOf = append(s.AnyOf, &jsonschema.Schema{Required: []string{name}})
	}
	return s
}
