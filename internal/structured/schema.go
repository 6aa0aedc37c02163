package structured

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	// The other complete validator for Go compiles five metaschemas in its init
	// function, which would double the time of every command.
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/jobcar/jobcar/codec"
)

const (
	draft7    = "http://json-schema.org/draft-07/schema#"
	draft2020 = "https://json-schema.org/draft/2020-12/schema"
)

// Schema is a JSON Schema of draft 7 or 2020-12.
type Schema struct {
	source   []byte
	draft    string
	resolved *jsonschema.Resolved
}

// Compile checks a schema. It never fetches anything, nor reads a file.
func Compile(text []byte, maxDepth int) (s *Schema, err error) {
	s = &Schema{}
	text = codec.DecodeText(text)
	if s.source, err = Parse(text, maxDepth); err != nil {
		return nil, err
	}
	root, err := s.parse()
	if err != nil {
		return nil, err
	}
	s.resolved, err = root.Resolve(&jsonschema.ResolveOptions{Loader: func(*url.URL) (*jsonschema.Schema, error) {
		return nil, errors.New("a schema may refer only to itself")
	}})
	return s, err
}

func (s *Schema) parse() (*jsonschema.Schema, error) {
	root := &jsonschema.Schema{}
	if !strings.ContainsRune("{tf", rune(s.source[0])) {
		return nil, errors.New("it must be an object")
	} else if err := json.Unmarshal(s.source, root); err != nil {
		return nil, err
	}
	// The validator would pass over these in silence.
	old, unknownType := false, ""
	walk(root, func(part *jsonschema.Schema) {
		old = old || part.ItemsArray != nil || part.DependencySchemas != nil || part.DependencyStrings != nil
		for _, name := range append([]string{part.Type}, part.Types...) {
			if !slices.Contains([]string{"", "null", "boolean", "object", "array", "number", "integer", "string"}, name) {
				unknownType = name
			}
		}
	})
	switch _, named, _ := strings.Cut(strings.TrimSuffix(root.Schema, "#"), "://json-schema.org/"); {
	case unknownType != "":
		return nil, fmt.Errorf("%q is not a type", unknownType)
	case named == "draft-07/schema", root.Schema == "" && old:
		root.Schema = draft7
	case named == "draft/2020-12/schema", root.Schema == "":
		root.Schema = draft2020
	default:
		return nil, fmt.Errorf("$schema is %q; drafts 7 and 2020-12 are known", root.Schema)
	}
	s.draft = root.Schema
	return root, nil
}

func walk(s *jsonschema.Schema, visit func(*jsonschema.Schema)) {
	if s == nil {
		return
	}
	visit(s)
	for _, field := range reflect.ValueOf(s).Elem().Fields() {
		var parts []*jsonschema.Schema
		switch value := field.Interface().(type) {
		case *jsonschema.Schema:
			parts = append(parts, value)
		case []*jsonschema.Schema:
			parts = value
		case map[string]*jsonschema.Schema:
			parts = slices.Collect(maps.Values(value))
		}
		for _, part := range parts {
			walk(part, visit)
		}
	}
}

// Validate returns an error that opens with the path of the failing value.
func (s *Schema) Validate(data []byte) error {
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	if err := s.resolved.Validate(value); err != nil {
		path, cause := s.locate(value, err)
		return fmt.Errorf("at %s: %s", cmp.Or(path, "/"), strings.ReplaceAll(cause, "<invalid reflect.Value>", "null"))
	}
	return nil
}
