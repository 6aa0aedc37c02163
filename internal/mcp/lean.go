package mcp

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// A reply leaves out what the model has just said, what it cannot act on, and what is
// null, false or empty.

// dataField holds a job's structured output, which is passed on as it is.
const dataField = "data"

var (
	// jobFields are those of a job's record that a reply keeps. job_get has the rest.
	jobFields = []string{"status", "exit_code", "signal", "cause", "detail", "daemon_ready", "daemon_url", "daemon_restarts"}
	// listedFields are kept as well for a job in a list.
	listedFields = []string{"description", "agent_id"}
	// resultExtras are the fields of a result that a reply leaves out.
	resultExtras = []string{"type", "epoch", "duration_ms", "output_tail", "runner", "finished_at", "pool", "traceparent", "moved", "daemon_id", "daemon_port", "agent_session"}
	// replyExtras are the fields of a reply that only a program needs. A batch's message repeats its results.
	replyExtras = []string{"delivery_id", "consumed", "owner", "epoch", "message", "limit"}
	// saysNo are the fields whose false or empty value is an answer.
	saysNo = []string{"matched", "watching", "live", "daemon_ready", "results", "done"}
)

// leanFields returns what a model is told of an operation's reply.
func leanFields(body any) map[string]any {
	fields, _ := decodeExact(marshal.JSON.Encode(body)).(map[string]any)
	if fields == nil {
		return map[string]any{}
	}
	switch body := body.(type) {
	case *codec.Job: // the whole record
		prune(fields, func(_ string, value any) bool { return value == nil })
		return fields
	case *codec.StartReply, *codec.DaemonReply:
		trimJob(fields)
	case *codec.WaitReply, *codec.DaemonWaitReply:
		drop(fields, "next_offset") // the server keeps the position
	case *codec.ApplyReply, *codec.Fetched:
		drop(fields, "job_id", "to")
		trimFiles(fields)
	case *codec.GroupWaitReply:
		for _, result := range objects(fields["results"]) {
			drop(result, "group")
		}
	case *codec.WatchReply:
		drop(fields, "pattern", "quiet_ms")
	case *codec.InputReply:
		drop(fields, "offset")
	case *codec.HubSendReply:
		drop(fields, "text", "from", "from_epoch", "agent_id", "reply_to")
		if len(body.Recipients) == 1 {
			drop(objects(fields["recipients"])[0], "id") // it is the message's
		}
	}
	if job, ok := fields["job"].(map[string]any); ok {
		trimJob(job)
		delete(fields, "job")
		maps.Copy(job, fields)
		fields = job
	}
	if result, ok := fields["result"].(map[string]any); ok {
		trimResult(result)
		drop(result, "label", "agent_id")
		drop(fields, "result", "output_tail")
		maps.Copy(fields, result)
	}
	rename(fields, "output_tail", outputField) // of a job whose result was taken earlier
	if line, ok := fields["line"].(string); ok && strings.Contains(stringOf(fields[outputField]), line) {
		delete(fields, "line")
	}
	trimLists(fields)
	drop(fields, replyExtras...)
	if fields["offset"] == zero {
		delete(fields, "offset")
	}
	prune(fields, isEmpty)
	return fields
}

// zero is 0 as decodeExact returns it.
var zero = decodeExact([]byte("0"))

func trimLists(fields map[string]any) {
	hasResult := map[any]bool{}
	for _, result := range objects(fields["results"]) {
		trimResult(result)
		hasResult[result["job_id"]] = true
	}
	if jobs, ok := fields["jobs"].([]any); ok {
		fields["jobs"] = slices.DeleteFunc(jobs, func(job any) bool { return hasResult[job.(map[string]any)["id"]] })
	}
	for _, job := range slices.Concat(objects(fields["jobs"]), objects(fields["daemons"])) {
		trimJob(job, listedFields...)
	}
	for _, message := range slices.Concat(objects(fields["messages"]), objects(fields["reply"])) {
		drop(message, "from_epoch")
	}
	for _, event := range objects(fields["events"]) {
		drop(event, "offset")
	}
}

// trimJob removes the fields of a job's record from fields, except for jobFields and keep.
func trimJob(fields map[string]any, keep ...string) {
	rename(fields, "id", "job_id")
	for _, p := range protocol.ParamsOf(&codec.Job{}) {
		if !slices.Contains(jobFields, p.Name) && !slices.Contains(keep, p.Name) {
			delete(fields, p.Name)
		}
	}
	if fields["daemon_restarts"] == zero {
		delete(fields, "daemon_restarts")
	}
	trimCause(fields)
}

func trimResult(fields map[string]any) {
	rename(fields, "result", outputField)
	drop(fields, resultExtras...)
	trimFiles(fields)
	trimCause(fields)
}

// trimFiles leaves the names and sizes of a result's first files, and how many there are.
func trimFiles(fields map[string]any) {
	const maxListed = 20
	files, _ := fields["files"].([]any)
	if len(files) > maxListed {
		fields["files"] = files[:maxListed]
		fields["file_count"] = cmp.Or[any](fields["file_count"], len(files))
	}
	for _, file := range objects(fields["files"]) {
		drop(file, "sha256", "executable")
	}
}

// trimCause removes what the status, exit code or signal already says.
func trimCause(fields map[string]any) {
	switch codec.Cause(stringOf(fields["cause"])) {
	case codec.Exited, codec.Signalled, codec.Stopped:
		delete(fields, "cause")
	default:
	}
}

func isEmpty(name string, value any) bool {
	if value == nil {
		return true
	}
	list, isList := value.([]any)
	return (value == false || value == "" || isList && len(list) == 0) && !slices.Contains(saysNo, name)
}

// prune removes the unwanted fields at any depth, but nothing inside structured output.
func prune(fields map[string]any, unwanted func(name string, value any) bool) {
	for name, value := range fields {
		if name == dataField && value != nil {
			continue
		}
		if unwanted(name, value) {
			delete(fields, name)
		}
		for _, inner := range objects(value) {
			prune(inner, unwanted)
		}
	}
}

// objects returns the JSON objects in a list, or the value itself if it is one.
func objects(value any) (all []map[string]any) {
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	for _, item := range list {
		if object, ok := item.(map[string]any); ok {
			all = append(all, object)
		}
	}
	return all
}

func stringOf(value any) string {
	s, _ := value.(string)
	return s
}

func drop(fields map[string]any, names ...string) {
	for _, name := range names {
		delete(fields, name)
	}
}

func rename(fields map[string]any, from, to string) {
	if value, found := fields[from]; found {
		fields[to] = value
		delete(fields, from)
	}
}
