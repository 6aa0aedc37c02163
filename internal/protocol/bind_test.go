package protocol

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

func TestBindAgreesAcrossFormats(t *testing.T) {
	want := codec.StartParams{Command: "make", Description: "é <b>", Background: true, Args: []string{"", "a b"}, Env: map[string]string{"A": "b"}, MaxDurationMS: 1 << 40,
		Type: "task", SchemaMode: "strict", Schema: `{"const":12345678901234567890}`}
	clean := marshal.JSON.Encode(want)
	for name, body := range map[string][]byte{
		"MessagePack": marshal.Pack(want), "JSON": clean,
		"JSON as saved on Windows": []byte("\ufeff\r\n" + strings.ReplaceAll(string(clean), `,"`, ",\r\n\"") + "\r\n"),
	} {
		var got codec.StartParams
		if err := Bind(body, marshal.MaxDepth, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDefaults(t *testing.T) {
	for body, want := range map[string]int64{`{"job_id":"a"}`: 60000, `{"job_id":"a","timeout_ms":null}`: 60000, `{"job_id":"a","timeout_ms":0}`: 0} {
		var p codec.WaitParams
		if err := Bind([]byte(body), marshal.MaxDepth, &p); err != nil || *p.TimeoutMS != want {
			t.Errorf("%s: got %+v, %v", body, p, err)
		}
	}
}

func TestErrorsNameTheParameter(t *testing.T) {
	for want, fields := range map[string]map[string]any{
		"limit must be a whole number": {"limit": "5"},
		"offset must not be negative":  {"offset": -1},
		"status must be one of":        {"status": "done"},
		`unknown parameter "Limit"`:    {"Limit": 5},
	} {
		for _, format := range []marshal.Format{marshal.MessagePack, marshal.JSON} {
			if err := Bind(format.Encode(fields), marshal.MaxDepth, &codec.ListParams{}); !codec.InvalidArgument.Is(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
}

func FuzzBodies(f *testing.F) {
	p := StartRequest{StartParams: codec.StartParams{Command: "a", Description: "b", Env: map[string]string{"c": "d"}}, Caller: &Caller{Dir: "/"}}
	for _, seed := range [][]byte{marshal.Pack(p), marshal.JSON.Encode(p), marshal.Pack(codec.Batch{Results: []codec.Result{{}}}), {0xdf, 0xff, 0xff, 0xff, 0xff}, {0x81, 0x90, 0x01}, {0x91, 0xc0}, []byte(`{"a":"\`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var first, second StartRequest
		if err := Bind(body, marshal.MaxDepth, &first); err != nil && !codec.InvalidArgument.Is(err) {
			t.Fatalf("a bad body gives %s", codec.AsError(err).Code)
		} else if err == nil && (Bind(marshal.Pack(first), marshal.MaxDepth, &second) != nil || first.Command != second.Command || first.Command == "") {
			t.Fatalf("%+v became %+v", first, second)
		}
		_ = marshal.Unpack(body, &codec.Batch{})
		if text, err := marshal.ToJSON(body); err == nil && len(text) > 0 && !json.Valid(text) {
			t.Fatalf("not JSON: %q", text)
		}
	})
}
