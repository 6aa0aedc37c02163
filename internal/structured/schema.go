package structured

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/jobcar/jobcar/internal/marshal"
)

// schemaURL names a schema that has no $id. It shows in the validator's errors.
const schemaURL = "jobcar:///schema"

// Schema is a JSON Schema of draft 4, 6, 7, 2019-09 or 2020-12. It is not safe
// for concurrent use.
type Schema struct {
	root   *jsonschema.Schema
	budget budget
}

// Compile checks a schema against its metaschema. It never fetches anything,
// nor reads a file.
func Compile(text []byte, maxDepth int) (_ *Schema, err error) {
	defer recoverAsError(&err)
	source, err := Parse(marshal.DecodeText(text), maxDepth)
	if err != nil {
		return nil, err
	}
	if !strings.ContainsRune("{tf", rune(source[0])) {
		return nil, errors.New("it must be an object")
	}
	document, err := decode(source)
	if err != nil {
		return nil, err
	}
	s := &Schema{}
	s.budget.start(len(source))
	err = s.compile(document, jsonschema.Draft2020)
	// Without $schema, a list under "items" shows that an older draft is meant.
	if failure := metaschemaFailure(err); failure != nil && slices.Contains(failure.path(), "items") {
		if s.compile(document, jsonschema.Draft7) == nil && hasItemsList(document) {
			return s, nil
		}
	}
	if err != nil {
		return nil, explain(err)
	}
	return s, nil
}

func (s *Schema) compile(document any, defaultDraft *jsonschema.Draft) error {
	// A vocabulary is the validator's only way to show every subschema. Having
	// one makes it skip parts of the metaschema, so a plain compiler follows.
	var parts []*jsonschema.Schema
	compiler := s.newCompiler(defaultDraft)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "jobcar:///budget",
		Compile: func(ctx *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
			s.budget.check()
			parts = append(parts, ctx.Enqueue(nil))
			return nil, nil
		},
	})
	root, err := compileDocument(compiler, document)
	if err != nil {
		return err
	}
	if _, err := compileDocument(s.newCompiler(defaultDraft), document); err != nil {
		return err
	}
	s.root = root
	s.budget.guard(append(parts, root))
	return nil
}

func (s *Schema) newCompiler(defaultDraft *jsonschema.Draft) *jsonschema.Compiler {
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(defaultDraft)
	compiler.UseLoader(nil) // the metaschemas are built in
	compiler.UseRegexpEngine(func(source string) (jsonschema.Regexp, error) { return compilePattern(source, &s.budget) })
	return compiler
}

func compileDocument(compiler *jsonschema.Compiler, document any) (*jsonschema.Schema, error) {
	if err := compiler.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	return compiler.Compile(schemaURL)
}

func hasItemsList(document any) bool {
	switch document := document.(type) {
	case []any:
		return slices.ContainsFunc(document, hasItemsList)
	case map[string]any:
		for name, child := range document {
			if _, isList := child.([]any); isList && name == "items" || hasItemsList(child) {
				return true
			}
		}
	}
	return false
}

// metaschemaFailure returns why a schema does not fit its metaschema, if that is the error.
func metaschemaFailure(err error) failure {
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if cause, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			return firstFailure(cause)
		}
	}
	return nil
}

// explain words the compiler's error for the author of the schema.
func explain(err error) error {
	if failure := metaschemaFailure(err); failure != nil {
		return fmt.Errorf("not a valid JSON Schema: %s", failure)
	}
	if load, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("it names %q, but a schema may refer only to itself and to drafts 4, 6, 7, 2019-09 and 2020-12",
			strings.TrimPrefix(load.URL, "jobcar:///"))
	}
	return errors.New(strings.ReplaceAll(err.Error(), schemaURL, ""))
}

// Validate returns an error that opens with the path of the failing value, or
// that says why the data could not be checked.
func (s *Schema) Validate(data []byte) (err error) {
	defer recoverAsError(&err)
	s.budget.start(len(data))
	value, err := decode(data)
	if err != nil {
		return err
	}
	err = s.root.Validate(value)
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New(firstFailure(invalid).String())
	}
	return err
}

// decode reads JSON with its numbers exact.
func decode(data []byte) (any, error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	if path, found := findHugeNumber(value); found {
		return nil, fmt.Errorf("at %s: a number cannot be checked if it has over %d digits, or an exponent beyond that", pointer(path), maxDigits)
	}
	return value, nil
}
