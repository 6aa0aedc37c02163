package subjects

import (
	"regexp"
	"strings"
	"testing"
)

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"", "a", "Alice", "_", "-a", "a_b-9", "a.b", "a b", "*", ">", "é", "a\n", "../a", strings.Repeat("a", 128), strings.Repeat("a", 129)} {
		f.Add(seed)
	}
	valid := regexp.MustCompile(`\A[A-Za-z0-9][A-Za-z0-9_-]{0,127}\z`)
	f.Fuzz(func(t *testing.T, name string) {
		if ok := CheckName(name) == nil; ok != valid.MatchString(name) {
			t.Fatalf("CheckName(%q) says %v", name, ok)
		}
		caller, op, err := ParseRequest(Request("runner", name, "start"))
		if wanted := valid.MatchString(name) || name == Operator; wanted != (err == nil) || wanted && (caller != name || op != "start") {
			t.Fatalf("a request from %q parses as %q, %q, %v", name, caller, op, err)
		}
	})
}

func FuzzParseRequest(f *testing.F) {
	for _, seed := range []string{"jobcar.req.a.b.start", "jobcar.req.a.b", "jobcar.req.a.b.", "jobcar.result.a.1.a", "x.req.a.b.c", "jobcar.req.a.b.c.d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, subject string) {
		if caller, op, err := ParseRequest(subject); err == nil && (op == "" || Request(strings.Split(subject, ".")[2], caller, op) != subject) {
			t.Fatalf("%q parses as %q, %q", subject, caller, op)
		}
	})
}

func TestPublicSubjects(t *testing.T) {
	for got, want := range map[string]string{
		Request("r", "c", "start"):          "jobcar.req.r.c.start",
		Result("o", 12, "r", "k"):           "jobcar.result.o.12.r.o.k",
		Result("job_1@h", 1, "r", "k"):      "jobcar.result.job_1.1.r.h.k",
		DeadLetter("o", "job_1", "r", "k"):  "jobcar.dead.o.job_1.r.o.k",
		Event("o", "job_1", "running", "r"): "jobcar.event.o.job_1.running.r",
		Pool("p", "c"):                      "jobcar.pool.p.c",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRepliesGoOnlyToInboxes(t *testing.T) {
	for subject, want := range map[string]bool{
		"_INBOX.x": true, ReplyPrefix("a") + ".x": true, "_R_.x": true,
		"": false, Ledger("a"): false, Request("a", "a", "start"): false, "$JS.API.STREAM.PURGE.X": false, Feed(Result("a", 1, "a", "k")): false,
	} {
		if IsReply(subject) != want {
			t.Errorf("IsReply(%q) is not %v", subject, want)
		}
	}
}

func TestCovers(t *testing.T) {
	for subject, want := range map[string]bool{"a.x.c": true, "a.*.c": true, "a.x": false, "a.x.c.d": false, "b": false, "b.x": true, "b.x.y": true, "*.x": false} {
		if Covers([]string{"a.*.c", "b.>"}, subject) != want {
			t.Errorf("%s is covered: %v", subject, !want)
		}
	}
}
