package structured

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestErrorNamesTheFailingPath(t *testing.T) {
	const seven = `"$schema":"http://json-schema.org/draft-07/schema",`
	for _, c := range []struct{ schema, good, bad, want string }{
		{`{"type":"object"}`, `{}`, `null`, "at /: got null, want object"},
		{`{"properties":{"a":{"required":["b"]}}}`, `{"a":{"b":1}}`, `{"a":{}}`, `at /a: missing property 'b'`},
		{`{"properties":{"a/b":{"items":{"items":{"maximum":3}}}}}`, `{"a/b":[[3]]}`, `{"a/b":[[1],[2,3,4],[9]]}`, "at /a~1b/1/2: maximum"},
		{`{"prefixItems":[{"type":"string"}],"items":{"type":"integer"}}`, `["a",1]`, `["a",1,"b"]`, "at /2: got string"},
		{`{"properties":{"a":{"type":"string"}},"additionalProperties":{"type":"integer"}}`, `{"a":"x","b":1}`, `{"a":"x","z":true}`, "at /z: got boolean"},
		{`{"patternProperties":{"^n":{"type":"integer"}}}`, `{"a":"x"}`, `{"a":"x","n1":"y"}`, "at /n1: got string"},
		{`{"$id":"https://example.com/tree","properties":{"kids":{"items":{"$ref":"#"}},"n":{"type":"integer"}}}`, `{"kids":[{}]}`, `{"kids":[{},{"kids":[{"n":"x"}]}]}`, "at /kids/1/kids/0/n: got string"},
		{`{"$defs":{"f":{"properties":{"n":{"enum":[1]}}}},"items":{"allOf":[{"$ref":"#/$defs/f"}]}}`, `[{"n":1}]`, `[{"n":1},{"n":2}]`, "at /1/n: value must be 1"},
		{`{` + seven + `"definitions":{"s":{"type":"string"}},"items":[{"$ref":"#/definitions/s"}],"additionalItems":{"type":"null"}}`, `["a",null]`, `["a",1]`, "at /1: got number"},
		{`{"items":[{"type":"string"}]}`, `["a",1]`, `[1]`, "at /0: got number"},
		{`{"dependencies":{"a":["b"]}}`, `{"a":1,"b":1}`, `{"a":1}`, "at /: "},
		{`{"properties":{"a":true},"unevaluatedProperties":false}`, `{"a":1}`, `{"b":1}`, "at /"},
	} {
		s, err := Compile([]byte(c.schema), 64)
		if err != nil {
			t.Fatalf("%s: %v", c.schema, err)
		}
		if err := s.Validate([]byte(c.good)); err != nil {
			t.Errorf("%s refuses %s: %v", c.schema, c.good, err)
		}
		if err := s.Validate([]byte(c.bad)); err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s on %s: got %v, want %s", c.schema, c.bad, err, c.want)
		}
	}
}

func TestBadSchemasAreRefused(t *testing.T) {
	for schema, want := range map[string]string{
		``: "not JSON", `[]`: "object", `null`: "object", `{"items":{"type":"strin"}}`: "not a valid JSON Schema: at /items/type: value must be one of", `{"required":"a"}`: "required",
		`{"pattern":"("}`: "pattern", `{"$ref":"#/nowhere"}`: "nowhere", `{"$ref":"https://example.com/a"}`: "only to itself",
		`{"$schema":"http://json-schema.org/draft-03/schema#"}`: "drafts 4, 6, 7, 2019-09 and 2020-12",
		`{"$ref":"file:///dev/null"}`:                           "only to itself", `{"$ref":"other.json"}`: `"other.json"`, `{"$schema":"file:///dev/null"}`: "only to itself",
		`{"definitions":{"a":{"type":"strin"}}}`: "at /definitions/a/type", `{"multipleOf":0}`: "at /multipleOf", `{"maximum":1e999999999}`: "at /maximum",
		`{"items":{"prefixItems":1}}`: "at /items/prefixItems",
	} {
		if _, err := Compile([]byte(schema), 64); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", schema, err, want)
		}
	}
}

func TestParseSaysWhere(t *testing.T) {
	for text, want := range map[string]string{"{\r\n \"é\": x}": "line 2, column 7", "[1]\n[2]": "line 2, column 1", "\"a\xff\"": "line 1, column 3", "[1,": "unexpected end"} {
		if _, err := Parse([]byte(text), 64); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

const document = `{"a":{"b":[1e400,"two\n",{"c d":[]}]},"0":10000000000000000000001,"é-x":true}`

var queries = map[string]string{
	".": document, ".a.b[0]": "1e400", "a.b[1]": "two\n", `.a.b[-1]["c d"]`: "[]", `."a".b.[2]."c d"`: "[]", ".0": "10000000000000000000001",
	".é-x": "true", ".a.b[3]": "null", ".a.b[-4]": "null", ".missing.deeper[0]": "null", ".a.b[1].x": "null",
}

func TestQueries(t *testing.T) {
	for query, want := range queries {
		path, err := ParseQuery(query)
		value, _ := Select([]byte(document), path)
		if err != nil || Show(value) != want {
			t.Errorf("%s: got %s, %v", query, value, err)
		}
	}
	for _, query := range []string{"..", ".a[", ".a[]", ".a | keys", `.["\x"]`} {
		if _, err := ParseQuery(query); err == nil {
			t.Errorf("%q was taken for a path", query)
		}
	}
}

func FuzzQuery(f *testing.F) {
	for query := range queries {
		f.Add(query, document)
	}
	f.Add(".a", "```json\n"+document+"\n```\n")
	f.Fuzz(func(t *testing.T, query, text string) {
		path, _ := ParseQuery(query)
		if data, err := Parse([]byte(text), 64); err == nil {
			if value, err := Select(data, path); err != nil || !json.Valid(value) {
				t.Fatalf("got %q, %v", value, err)
			}
		}
	})
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"properties":{"a":{"items":{"$ref":"#"}}},"additionalProperties":false,"prefixItems":[true]}`, `{"a":[{"b":1}]}`)
	f.Add(`{"items":[{"const":1}],"patternProperties":{"a":{"not":{}}}}`, `[2]`)
	f.Fuzz(func(t *testing.T, schema, data string) {
		if s, err := Compile([]byte(schema), 16); err == nil && json.Valid([]byte(data)) {
			first := s.Validate([]byte(data))
			second := s.Validate([]byte(data + " "))
			if (first == nil) != (second == nil) || first != nil && strings.Contains(first.Error(), "validator failed") {
				t.Fatalf("got %v, then %v", first, second)
			}
		}
	})
}
