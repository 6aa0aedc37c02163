package codex

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/internal/proc"
)

func TestParseScript(t *testing.T) {
	for _, c := range []struct {
		text, commands string
		plain          bool
	}{
		{`git commit -m "a b" && make | tee 'c d'`, "git,commit,-m,a b;make;tee,c d", true},
		{`A=1 make >log`, "make", false},
		{`r\m "$X" -\f`, "rm,-f", false},
		{`$X -f $(ls)`, "ls", false},
		{`sudo -n env A=1 sh -c 'a; b'`, "sudo,-n,env,A=1,sh,-c,a; b;env,A=1,sh,-c,a; b;sh,-c,a; b;a;b", true},
		{`if a; then "rm" -f b; (`, "a;rm,-f,b", false},
		{"", "", false},
	} {
		s := parseScript(c.text)
		var commands []string
		for _, words := range slices.Concat(s.commands, s.wrapped) {
			commands = append(commands, strings.Join(words, ","))
		}
		if got := strings.Join(commands, ";"); got != c.commands || s.plain != c.plain {
			t.Errorf("%q has %q, plain %v; want %q, %v", c.text, got, s.plain, c.commands, c.plain)
		}
	}
	if !parseScript(strings.Repeat("env ", 20) + "true").tooDeep {
		t.Error("twenty wrappers were followed")
	}
	if parseScript(strings.Repeat("$(", 1<<20)).plain {
		t.Error("a million brackets are plain")
	}
}

func FuzzParseScript(f *testing.F) {
	f.Add(`a "b" | sudo env c=d sh -c 'trap "rm -f e" EXIT' && $(f)`)
	f.Fuzz(func(t *testing.T, text string) {
		s := parseScript(text)
		if slices.ContainsFunc(slices.Concat(s.commands, s.wrapped), func(words []string) bool { return len(words) == 0 }) {
			t.Errorf("%q has an empty command", text)
		}
		if s.plain && !strings.ContainsAny(text, `'"`) && strings.ContainsAny(text, "$`<>()*") {
			t.Errorf("%q is plain", text)
		}
	})
}

func TestAdministratorsRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "requirements.toml")
	text := "[rules]\nprefix_rules = [{pattern = [{token = 'git'}, {any_of = ['push', 'commit']}], decision = 'prompt'}]\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	rules, found, err := readRequiredRules(path)
	if err != nil || !found || len(rules) != 1 {
		t.Fatalf("got %v, %v, %v", rules, found, err)
	}
	for command, want := range map[string]string{"git push x": prompt, "/usr/bin/git commit": prompt, "git": "", "git log push": ""} {
		if m, _ := rules[0].match(strings.Fields(command)); m.Decision != want {
			t.Errorf("%s: got %q, want %q", command, m.Decision, want)
		}
	}
}

func TestOverrides(t *testing.T) {
	p := Process{proc.Invocation{Args: strings.Fields("codex -c a=1 exec -cb=2 --config=c=3 --cd d --disable e -p f -- -c g=4")}}
	want := []string{"--config=a=1", "--config=b=2", "--config=c=3", "--disable=e"}
	if got := p.overrides(); !reflect.DeepEqual(got, want) || p.profile() != "f" {
		t.Errorf("got %q and profile %q", got, p.profile())
	}
}
