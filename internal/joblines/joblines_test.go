package joblines

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

var limits = Limits{MaxJobs: 4, MaxDepth: marshal.MaxDepth}

const clean = `{"command":"echo é"}` + "\n" + `{"command":"make","args":["test"],"description":"the tests"}` + "\n"

func parse(t *testing.T, text string, defaults codec.StartParams) (jobs []codec.StartParams) {
	t.Helper()
	parsed, err := Parse(codec.JobLines(text), protocol.StartRequest{StartParams: defaults}, limits)
	if err != nil {
		t.Fatal(err)
	}
	for _, j := range parsed {
		jobs = append(jobs, j.StartParams)
	}
	return jobs
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	want := parse(t, clean, codec.StartParams{})
	if len(want) != 2 || want[0].Description != "echo é" || want[1].Args[0] != "test" {
		t.Fatalf("got %+v", want)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"BOM":              "\ufeff" + clean,
		"UTF-16":           utf16,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"blank lines":      "\n \t\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"no final newline": strings.TrimSpace(clean),
	} {
		if got := parse(t, text, codec.StartParams{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestLineOverridesDefaults(t *testing.T) {
	defaults := codec.StartParams{Command: "work", Args: []string{"a", "b"}, Env: map[string]string{"A": "1", "B": "1"}, Pool: "gpu", QueueTimeoutMS: 5, PTY: true}
	jobs := parse(t, `{"args":["c"],"env":{"B":"2"},"pty":false,"on":"box"}`+"\n"+`{"command":""}`, defaults)

	own := jobs[0]
	if own.Command != "work" || fmt.Sprint(own.Args, own.Env) != "[c] map[A:1 B:2]" || own.PTY || own.On != "box" || own.Pool != "" {
		t.Errorf("got %+v", own)
	}
	plain := jobs[1]
	if plain.Command != "work" || fmt.Sprint(plain.Args, plain.Env) != "[a b] map[A:1 B:1]" || !plain.PTY || plain.Pool != "gpu" {
		t.Errorf("the first line has changed the defaults: %+v", plain)
	}
}

func TestBadLineIsNamed(t *testing.T) {
	for line, want := range map[string]string{
		`{"command":"x"`:                          "not JSON",
		`{"command":"x"} {"command":"y"}`:         "one JSON object",
		`["x"]`:                                   "one JSON object",
		`null`:                                    "command is required",
		`{}`:                                      "command is required",
		`{"comand":"x"}`:                          `unknown parameter "comand"`,
		`{"command":7}`:                           "command must be a string",
		"{\"command\":\"caf\xe9\"}":               "not UTF-8",
		`{"command":"x","on":"a","pool":"b"}`:     "on or pool",
		`{"command":"x","request_id":"r"}`:        "request_id is not for a single job",
		`{"command":"x","caller":{"dir":"/"}}`:    "caller is not for a single job",
		`{"command":"x","max_duration_ms":-1}`:    "must not be negative",
		`{"command":"x","agent_id":"first"}`:      "already names the job on line 1",
		`{"command":"x","after":["last"]}`:        "must come before",
		strings.Repeat(`{"command":"x"}`+"\n", 3): "at most 4 jobs",
	} {
		text := `{"command":"x","agent_id":"first"}` + "\r\n\r\n" + line + "\n" + `{"command":"x","agent_id":"last"}`
		jobs, err := Parse(codec.JobLines(text), protocol.StartRequest{}, limits)
		if err == nil {
			_, err = Earlier(jobs)
		}
		number := "line 3: "
		if codec.ResourceExhausted.Is(err) {
			number = "line 7: "
		}
		if err == nil || !strings.Contains(err.Error(), number) || !strings.Contains(err.Error(), want) || codec.Internal.Is(err) {
			t.Errorf("%s: got %v, want %s%s", line, err, number, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("\ufeff\r\n" + `{"command":"x","env":{"A":"b"},"agent_id":"a"}` + "\r" + `{"command":"y","after":["a"],"schema":{}}`)
	f.Fuzz(func(t *testing.T, text string) {
		defaults := protocol.StartRequest{StartParams: codec.StartParams{Args: []string{"kept"}, Env: map[string]string{"A": "kept"}}}
		jobs, err := Parse(codec.JobLines(text), defaults, limits)
		if defaults.Args[0] != "kept" || len(defaults.Env) != 1 || defaults.Env["A"] != "kept" {
			t.Fatalf("the defaults have changed: %+v", defaults)
		}
		if codec.Internal.Is(err) || err == nil && (len(jobs) == 0 || len(jobs) > limits.MaxJobs) {
			t.Fatalf("got %d jobs and %v", len(jobs), err)
		}
		for _, j := range jobs {
			if err := protocol.Complete(&j.StartRequest); err != nil {
				t.Fatalf("line %d was accepted: %v", j.Line, err)
			}
		}
	})
}
