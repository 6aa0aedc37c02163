package integration

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs the transcripts in testdata/scripts, each in a home of its own.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/scripts",
		Setup: func(env *testscript.Env) error {
			home := filepath.Join(env.WorkDir, "home")
			env.Vars = append(env.Vars, baseEnv(env.WorkDir, home)...)
			env.Defer(func() {
				down := exec.Command(binary(), "down")
				down.Env = env.Vars
				if out, err := down.CombinedOutput(); err != nil {
					t.Errorf("down: %v: %s", err, out)
				}
				checkLogs(t, home)
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// keep NAME PATH sets a variable to a field of the last JSON printed.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) { ts.Setenv(args[0], field(ts, args[1])) },
			// want PATH=VALUE… checks fields of the last JSON printed.
			"want": func(ts *testscript.TestScript, _ bool, args []string) {
				for _, arg := range args {
					if path, want, _ := strings.Cut(arg, "="); field(ts, path) != want {
						ts.Fatalf("%s is %s, not %s", path, field(ts, path), want)
					}
				}
			},
		},
	})
}

// field follows a dotted path, in which len is a list's length.
func field(ts *testscript.TestScript, path string) string {
	var value any
	decoder := json.NewDecoder(strings.NewReader(ts.ReadFile("stdout")))
	decoder.UseNumber()
	ts.Check(decoder.Decode(&value))
	for step := range strings.SplitSeq(path, ".") {
		found := false
		switch parent := value.(type) {
		case map[string]any:
			value, found = parent[step]
		case []any:
			if i, err := strconv.Atoi(step); err == nil && i < len(parent) {
				value = parent[i]
				found = true
			} else {
				value = len(parent)
				found = step == "len"
			}
		}
		if !found {
			ts.Fatalf("there is no %s", path)
		}
	}
	if value == nil {
		return "null"
	}
	return fmt.Sprint(value)
}
