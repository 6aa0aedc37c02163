package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

// These are the values that a script sends when a variable is unset, or an exception has no message.

func TestEmptyPathDoesNotSendTheCurrentDirectory(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.InvalidArgument, "empty path", "start", "--file", "", "echo ran")
	jobs := w.write("jobs", []byte(`{"command":"echo ran","file":[""]}`))
	w.fails(codec.InvalidArgument, "empty path", "group", "start", "g", "--jobs", jobs)
	jobs = w.write("jobs", []byte(`{"command":"echo ran"}`))
	w.fails(codec.InvalidArgument, "empty path", "group", "start", "g", "--jobs", jobs, "--file", "")
	id := w.submitTask("1")
	w.takeTask()
	w.fails(codec.InvalidArgument, "empty path", "work", "finish", id, "--file", "")
}

func TestEmptyValueDoesNotChangeWhereOrHowAJobRuns(t *testing.T) {
	w := newWorld(t)
	refuses := func(flag string, args ...string) {
		t.Helper()
		w.fails(codec.InvalidArgument, "--"+flag+" must not be empty", append(args, "--"+flag, "")...)
	}
	for _, flag := range []string{
		"pool", "on", "working_dir", "command", "agent", "resume", "permit", "after", "type", "schema_mode", "priority", "retry_on",
		"server", "context", "js_domain", "js_api_prefix", "seal_key",
	} {
		refuses(flag, "start", "true")
	}
	refuses("on", "run", "true")
	refuses("on", "daemon", "start", "true")
	refuses("restart", "daemon", "start", "true")
	refuses("pool", "group", "start", "g", "--jobs", w.write("jobs", []byte(`{"command":"true"}`)))
	refuses("max_permit", "up")
	// The next argument must not take the command's place.
	w.fails(codec.InvalidArgument, "command must not be empty", "start", "", "echo the description")
	w.fails(codec.InvalidArgument, "command must not be empty", "start", "", "--", "echo", "the args")

	w.ok("up", "--server", "", "--pool", "", "--wrap", "")
	equal(t, reply[codec.JobList](w, "list").Total, 0)
	w.ok("start", "true", "", "--args", "")
}

func TestEmptyErrorFailsATask(t *testing.T) {
	w := newWorld(t)
	take := func() string {
		w.submitTask("1")
		return w.takeTask().JobID
	}
	byFlag, byLine, withData, withNull := take(), take(), take(), take()
	w.ok("work", "finish", byFlag, "--error", "")
	lines := fmt.Sprintf(`{"job_id":%q,"error":""}
		{"job_id":%q,"error":"","data":"%0200000d"}
		{"job_id":%q,"error":null}`, byLine, withData, 0, withNull)
	w.ok("work", "finish", "--tasks", w.write("finished.jsonl", []byte(lines)))
	results := w.collect(4)
	equal(t, []codec.Status{results[byFlag].Status, results[byLine].Status, results[withData].Status, results[withNull].Status},
		[]codec.Status{codec.Failed, codec.Failed, codec.Completed, codec.Completed})
}

func TestFinishDropsNothingThatItIsGiven(t *testing.T) {
	w := newWorld(t)
	id := w.submitTask("1")
	w.takeTask()
	tasks := w.write("finished.jsonl", fmt.Appendf(nil, `{"job_id":%q}`, id))
	w.fails(codec.InvalidArgument, "need a task's id", "work", "finish", "--tasks", tasks, "--error", "broken")
	w.fails(codec.InvalidArgument, "need a task's id", "work", "finish", "--tasks", tasks, "--file", tasks)
	w.fails(codec.InvalidArgument, "it is empty", "work", "finish", id, "--data_file", w.write("empty", nil))
	w.fails(codec.InvalidArgument, "not both", "work", "finish", id, "--data", "1", "--data_file", w.write("two", []byte("2")))
	w.fails(codec.InvalidArgument, "neither a regular file nor a folder", "work", "finish", id, "--file", os.DevNull)

	clash := w.write("clash.jsonl", fmt.Appendf(nil, `{"job_id":%q,"files":[{"name":"a"},{"name":"a/b"}]}`, id))
	w.fails(codec.InvalidArgument, "both a file and a folder", "work", "finish", "--tasks", clash)
	w.ok("work", "finish", id, "--file", w.write("b", nil))
	equal(t, len(w.receives(id).Results[0].Files), 1)
}

func TestPromptAloneAsksForAnAgent(t *testing.T) {
	w := newWorld(t)
	w.fails(codec.InvalidArgument, "prompt needs --agent", "start", "--prompt", "hello")
	w.fails(codec.InvalidArgument, "permit needs --agent", "start", "--permit", "all")
}
