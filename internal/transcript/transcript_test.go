package transcript

import (
	"strings"
	"testing"
	"unicode/utf8"
)

var examples = map[string]string{
	"plain \x1b[1mnotes\r\n":                           "plain notes\n",
	"\ufeff" + `{"role":"user","content":"hi"}` + "\r": "## user\n\nhi\n\n",
	`[{"role":"user","text":"a"},{"other":1}]`:         "## user\n\na\n\n{\"other\":1}\n",
	`{"role":"assistant","content":null,"tool_calls":[{"function":{"name":"ls","arguments":"-l"}}]}`:                  "## assistant\n\n→ ls \"-l\"\n\n",
	`{"message":{"role":"user","content":[{"type":"tool_result","content":[{"type":"text","text":"out"}]},{"x":1}]}}`: "## user\n\n← out\n\n{\"x\":1}\n\n",
	`{"payload":{"role":"assistant","content":[{"type":"thinking","thinking":"hm"},{"type":"image","data":"AAAA"}]}}`: "## assistant\n\n(thinking) hm\n\n[image]\n\n",
}

func TestRender(t *testing.T) {
	for file, want := range examples {
		if got := Render([]byte(file)); got != want {
			t.Errorf("%s: got %q, want %q", file, got, want)
		}
	}
}

func FuzzRender(f *testing.F) {
	for file := range examples {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if got := Render(file); !utf8.ValidString(got) || strings.Contains(got, "\x1b") {
			t.Fatalf("got %q", got)
		}
	})
}
