package marshal

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestDepthLimitIsExact(t *testing.T) {
	var nested any = `"[{`
	for depth := 1; depth <= MaxDepth+1; depth++ {
		nested = map[string]any{"a": nested}
		packed := checkPacked(Pack(nested), MaxDepth)
		text := CheckJSONDepth(JSON.Encode(nested), MaxDepth)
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

func TestANewerFormatIsRefused(t *testing.T) {
	var into struct {
		Field int `json:"field"`
	}
	err := UnpackVersioned("the thing", 1, Pack(map[string]any{"v": 2, "field": "now a string"}), &into)
	if err == nil || !strings.Contains(err.Error(), "upgrade jobcar") {
		t.Errorf("got %v", err)
	}
}
