package structured

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"
)

func compile(t *testing.T, schema string) *Schema {
	t.Helper()
	s, err := Compile([]byte(schema), 64)
	if err != nil {
		t.Fatalf("%.200s: %v", schema, err)
	}
	return s
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct{ schema, good, bad, want string }{
		{`{"multipleOf":0.01}`, `19.99`, `19.991`, "at /: multipleOf: got 19.991, want 0.01"},
		{`{"maximum":9007199254740992}`, `9007199254740992`, `9007199254740993`, "got 9007199254740993, want 9007199254740992"},
		{`{"type":"integer"}`, `1e400`, `1.0000000000000000001`, "want integer"},
		{`{"uniqueItems":true}`, `[9007199254740992,9007199254740993]`, `[1,1.0]`, "are equal"},
		{`{"items":{"minimum":0}}`, `[1e-400]`, `[1,1e999999999]`, "at /1: a number cannot be checked"},

		{`{"$schema":"http://json-schema.org/draft-04/schema#","minimum":1,"exclusiveMinimum":true}`, `2`, `1`, "exclusiveMinimum"},
		{`{"$schema":"http://json-schema.org/draft-06/schema#","contains":{"const":1}}`, `[2,1]`, `[2]`, "at /: no items match"},
		{`{"$schema":"https://json-schema.org/draft-07/schema","type":"string","format":"email"}`, `"format is a note"`, `1`, "want string"},
		{`{"$schema":"https://json-schema.org/draft/2019-09/schema","$recursiveAnchor":true,"type":"array","items":{"$recursiveRef":"#"}}`, `[[]]`, `[[1]]`, "at /0/0"},
		{`{"allOf":[{"items":{"type":"integer"}}],"unevaluatedItems":false}`, `[1]`, `[1,"a"]`, "at /"},
		{`{"not":{"items":{"type":"integer"}}}`, `[1,"a"]`, `[1]`, "at /"},

		// As Pydantic writes Decimal and an optional model, and Zod hostname and emoji.
		{`{"anyOf":[{"type":"number"},{"pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$","type":"string"}]}`, `"19.99"`, `"+"`, "want number; or '+' does not match"},
		{`{"anyOf":[{"$ref":"#/$defs/A"},{"type":"null"}],"$defs":{"A":{"type":"object","properties":{"n":{"type":"integer"}}}}}`, `null`, `{"n":"x"}`, "at /n: got string"},
		{`{"pattern":"^(?=.{1,253}\\.?$)[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?(?:\\.[a-z0-9]+)*\\.?$"}`, `"example.com"`, `"-a"`, "does not match"},
		{`{"pattern":"^(\\p{Extended_Pictographic}|\\p{Emoji_Component})+$"}`, `"👩‍💻"`, `"p"`, "does not match"},

		{`{"pattern":"^\\d$"}`, `"1"`, `"1\n"`, "does not match"},
		{`{"pattern":"^\\w$"}`, `"a"`, `"é"`, "does not match"},
		{`{"pattern":"^(?=a)\\w\\-\\_$"}`, `"a-_"`, `"b-_"`, "does not match"},
		{`{"pattern":"\\A\\pL+\\z"}`, `"é"`, `"ApLz1"`, "does not match"},
		{`{"pattern":"^[[:alpha:]]+$"}`, `"xyz"`, `"a]"`, "does not match"},
		{`{"pattern":"(?i)^(?P<word>abc)$"}`, `"ABC"`, `"x"`, "does not match"},
		{`{"pattern":"^(?:a|bc)*$"}`, `"` + strings.Repeat("abc", 50_000) + `"`, `"b"`, "does not match"},
	} {
		s := compile(t, c.schema)
		if err := s.Validate([]byte(c.good)); err != nil {
			t.Errorf("%s refuses %.99s: %.200v", c.schema, c.good, err)
		}
		if err := s.Validate([]byte(c.bad)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s on %s: got %v, want %s", c.schema, c.bad, err, c.want)
		}
	}
}

// doubling returns a schema that applies leaf 2^60 times.
func doubling(draft, leaf string) string {
	var parts []string
	for i := range 60 {
		parts = append(parts, fmt.Sprintf(`"%d":{"allOf":[{"$ref":"#/definitions/%d"},{"$ref":"#/definitions/%[2]d"}]}`, i, i+1))
	}
	return fmt.Sprintf(`{"$schema":"https://json-schema.org/%s/schema","$ref":"#/definitions/0","definitions":{%s,"60":%s}}`, draft, strings.Join(parts, ","), leaf)
}

func TestRunawayValidationIsStopped(t *testing.T) {
	usualTime := baseTime
	usualMemory := baseMemory
	t.Cleanup(func() {
		baseTime = usualTime
		baseMemory = usualMemory
	})
	for _, c := range []struct {
		schema  string
		allowed time.Duration
		want    string
	}{
		{`{"pattern":"^(?=a)(a|aa|a?)+\\1b"}`, 200 * time.Millisecond, "takes over"},
		{doubling("draft-07", "true"), 200 * time.Millisecond, "takes over"},
		{doubling("draft/2020-12", "true"), 200 * time.Millisecond, "takes over"},
		{doubling("draft/2020-12", "false"), time.Minute, "too much memory"},
	} {
		baseTime = usualTime
		s := compile(t, c.schema)
		baseTime = c.allowed
		baseMemory = 16 << 20
		if err := s.Validate([]byte(`"` + strings.Repeat("a", 80) + `cb"`)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80s: got %v, want %s", c.schema, err, c.want)
		}
	}
}

func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestLongWrongListCostsOneError(t *testing.T) {
	data := []byte("[0" + strings.Repeat(",0", 100_000) + "]")
	s := compile(t, `{"items":{"type":"string"}}`)
	decoding := allocated(func() { _, _ = decode(data) })
	var err error
	if validating := allocated(func() { err = s.Validate(data) }); validating > 2*decoding || !strings.HasPrefix(fmt.Sprint(err), "at /0: ") {
		t.Errorf("decoding takes %d bytes, and validating %d: %v", decoding, validating, err)
	}
}

func TestIndentDoesNotMultiplyLargeJSON(t *testing.T) {
	data := strings.Repeat("[", 60) + strings.Repeat("0,", 100_000) + "0" + strings.Repeat("]", 60)
	if size := len(Indent([]byte(data))); size > 2*len(data) {
		t.Errorf("%d bytes become %d", len(data), size)
	}
}

func TestValueInAMarkdownFence(t *testing.T) {
	for text, want := range map[string]string{
		"```json\n{\"a\": 1}\n```\n":          `{"a":1}`,
		"\r\n```JSON \r\n[1]\r\n```\r\n\r\n":  `[1]`,
		"```\ntrue\n```":                      `true`,
		"  ~~~ jsonc\n  1\n  ~~~~":            `1`,
		"````json\n\"```go\\nx\\n```\"\n````": "\"```go\\nx\\n```\"",
		"```json {\"a\":1}```":                `{"a":1}`,
		"```true```":                          `true`,
	} {
		if got, err := Parse([]byte(text), 64); err != nil || string(got) != want {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"```json\n[1,\n x]\n```":           "line 3, column 2",
		"```json\n1\n```\n```json\n2\n```": "line 3, column 1",
		"I would have sent\n```\n1\n```":   "line 1, column 1",
		"```json\n[1]":                     "line 1, column 1",
		"```json\n```":                     "unexpected end",
		"``````":                           "line 1",
	} {
		if _, err := Parse([]byte(text), 64); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
