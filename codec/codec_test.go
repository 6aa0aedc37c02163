package codec

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func TestBindAgreesAcrossFormats(t *testing.T) {
	want := StartParams{Command: "make", Description: "é <b>", Background: true, Args: []string{"", "a b"}, Env: map[string]string{"A": "b"}, MaxDurationMS: 1 << 40,
		Type: "task", SchemaMode: "strict", Schema: `{"const":12345678901234567890}`}
	clean := JSON.Encode(want)
	for name, body := range map[string][]byte{
		"MessagePack": Pack(want), "JSON": clean,
		"JSON as saved on Windows": []byte("\ufeff\r\n" + strings.ReplaceAll(string(clean), `,"`, ",\r\n\"") + "\r\n"),
	} {
		var got StartParams
		if err := Bind(body, MaxDepth, &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestDefaults(t *testing.T) {
	for body, want := range map[string]int64{`{"job_id":"a"}`: 60000, `{"job_id":"a","timeout_ms":null}`: 60000, `{"job_id":"a","timeout_ms":0}`: 0} {
		var p WaitParams
		if err := Bind([]byte(body), MaxDepth, &p); err != nil || *p.TimeoutMS != want {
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
		for _, format := range []Format{MessagePack, JSON} {
			if err := Bind(format.Encode(fields), MaxDepth, &ListParams{}); !InvalidArgument.Is(err) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	}
}

func TestDepthLimitIsExact(t *testing.T) {
	var nested any = `"[{`
	for depth := 1; depth <= MaxDepth+1; depth++ {
		nested = map[string]any{"a": nested}
		packed, text := checkPacked(Pack(nested), MaxDepth), CheckJSONDepth(JSON.Encode(nested), MaxDepth)
		if tooDeep := depth > MaxDepth; tooDeep != (packed != nil) || tooDeep != (text != nil) {
			t.Errorf("depth %d: %v, %v", depth, packed, text)
		}
	}
}

func randomValue(random *rand.Rand, depth int) any {
	size := []int{0, 1, 15, 16, 31, 32, 255, 256}[random.IntN(8)]
	switch kind := random.IntN(9); {
	case kind == 0:
		return nil
	case kind == 1:
		return random.Int64() >> random.IntN(64) * int64(1-2*random.IntN(2))
	case kind == 2:
		return []any{random.Float32(), random.Float64(), true, false, random.Uint64()}
	case kind == 3:
		return make([]byte, size)
	case kind == 4 || depth == 0:
		return strings.Repeat("x", size)
	case kind < 7:
		return []any{randomValue(random, depth-1), make([]int, size), randomValue(random, depth-1)}
	}
	object := map[string]any{"a": randomValue(random, depth-1)}
	for i := range size % 17 {
		object[strconv.Itoa(i)] = i
	}
	return object
}

func TestWalkAcceptsExactlyWholeValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		body := Pack(randomValue(random, 3))
		if err := checkPacked(body, MaxDepth); err != nil || checkPacked(append(body, 0), MaxDepth) == nil {
			t.Fatalf("%x: %v", body, err)
		}
		for cut := range body {
			if checkPacked(body[:cut], MaxDepth) == nil {
				t.Fatalf("%x passes when cut at %d", body, cut)
			}
		}
	}
}

func FuzzBodies(f *testing.F) {
	p := StartParams{Command: "a", Description: "b", Env: map[string]string{"c": "d"}, Caller: &Caller{Dir: "/"}}
	for _, seed := range [][]byte{Pack(p), JSON.Encode(p), Pack(Batch{Results: []Result{{}}}), {0xdf, 0xff, 0xff, 0xff, 0xff}, {0x81, 0x90, 0x01}, {0x91, 0xc0}, []byte(`{"a":"\`)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var first, second StartParams
		if err := Bind(body, MaxDepth, &first); err != nil && !InvalidArgument.Is(err) {
			t.Fatalf("a bad body gives %s", AsError(err).Code)
		} else if err == nil && (Bind(Pack(first), MaxDepth, &second) != nil || first.Command != second.Command || first.Command == "") {
			t.Fatalf("%+v became %+v", first, second)
		}
		_ = Unpack(body, &Batch{})
		if text, err := ToJSON(body); err == nil && len(text) > 0 && !json.Valid(text) {
			t.Fatalf("not JSON: %q", text)
		}
	})
}

func TestANewerFormatIsRefused(t *testing.T) {
	var into struct {
		Field int `json:"field"`
	}
	err := UnpackVersioned("the thing", 1, Pack(map[string]any{"v": 2, "field": "now a string"}), &into)
	if err == nil || !strings.Contains(err.Error(), "upgrade jobcar") {
		t.Errorf("got %v", err)
	}
}

func TestIDs(t *testing.T) {
	series, seen := NewSeries(JobPrefix), map[string]bool{}
	for i := range uint64(seriesLen + 2) {
		id := series.Next()
		if _, n, _ := SplitID(id); !IsJobID(id) || n != i%seriesLen+1 || seen[id] {
			t.Fatalf("id %d is %s", i, id)
		}
		seen[id] = true
	}
	for _, bad := range []string{"", "job_aaaaaaaaaaaa", "job_aaaaaaaaaaaa01", "job_aaaaaaaaaaaa+1", "job_aaaa/../aaaa1", "job_aaaaa.>aaaaa1", "dlv_aaaaaaaaaaaa1"} {
		if IsJobID(bad) {
			t.Errorf("%q passes for a job's id", bad)
		}
	}
}

func TestStatusFollowsFromOutcome(t *testing.T) {
	for want, outcomes := range map[Status][]Outcome{
		Completed: {{Cause: Exited, ExitCode: new(0)}},
		Cancelled: {{Cause: Stopped}, {Cause: Stopped, ExitCode: new(0)}},
		Failed:    {{Cause: Exited, ExitCode: new(1)}, {Cause: Timeout, ExitCode: new(0)}, {Cause: Signalled}, {Cause: SpawnFailed}, {Cause: Lost}},
	} {
		for _, o := range outcomes {
			if o.Status() != want {
				t.Errorf("%+v is %s, not %s", o, o.Status(), want)
			}
		}
	}
}
