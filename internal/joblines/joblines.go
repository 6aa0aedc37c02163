// Package joblines reads the jobs of a group: one JSON object of start parameters on each line.
//
// A byte order mark, the kind of line ending and blank lines make no difference. Every
// error names its line, counted as an editor does.
package joblines

import (
	"cmp"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Job is one line, with the defaults filled in.
type Job struct {
	Line int
	protocol.StartRequest
}

// Limits bound what Parse accepts.
type Limits struct {
	MaxJobs  int
	MaxDepth int // of one line's JSON
}

// ofTheGroup are the parameters that a single line may not have.
var ofTheGroup = []string{"request_id", "group", "caller", "holder", "sealed", "stdin_upload"}

// Parse returns the checked jobs of a text. They share memory with defaults.
func Parse(text codec.JobLines, defaults protocol.StartRequest, limits Limits) ([]Job, error) {
	var jobs []Job
	for number, line := range Lines(text) {
		if len(jobs) == limits.MaxJobs {
			return nil, AtLine(number, codec.ResourceExhausted.Errorf("a group may have at most %d jobs (max_group_jobs)", limits.MaxJobs))
		}
		request, err := parseLine(line, defaults, limits.MaxDepth)
		if err != nil {
			return nil, AtLine(number, err)
		}
		jobs = append(jobs, Job{Line: number, StartRequest: request})
	}
	if len(jobs) == 0 {
		return nil, codec.InvalidArgument.Errorf(`jobs has no job; give a line for each, such as {"command":"make test"}`)
	}
	return jobs, nil
}

// AtLine makes an error name the line that it is about. It keeps its code.
func AtLine(number int, err error) error { return fmt.Errorf("jobs: line %d: %w", number, err) }

// Lines yields the lines that are not blank, with their numbers.
func Lines(text codec.JobLines) iter.Seq2[int, string] {
	decoded := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(marshal.DecodeText([]byte(text))))
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(decoded) {
			number++
			line = strings.TrimSpace(line)
			if line != "" && !yield(number, line) {
				return
			}
		}
	}
}

func parseLine(line string, defaults protocol.StartRequest, maxDepth int) (protocol.StartRequest, error) {
	if !utf8.ValidString(line) { // a JSON decoder would change the command without a word
		return defaults, codec.InvalidArgument.Errorf("it is not UTF-8; save the file as UTF-8")
	}
	fields, err := marshal.JSON.Fields([]byte(line), maxDepth)
	if err != nil || fields == nil {
		return defaults, notAnObject(err)
	}
	for _, name := range ofTheGroup {
		if _, given := fields[name]; given {
			return defaults, codec.InvalidArgument.Errorf("%s is not for a single job of a group", name)
		}
	}
	var own protocol.StartRequest
	if err := protocol.DecodeFields(fields, &own); err != nil {
		return defaults, err
	}

	request := defaults
	if own.On != "" || own.Pool != "" { // a job goes to one place
		request.On = ""
		request.Pool = ""
	}
	if own.On != "" {
		request.QueueTimeoutMS = 0
	}
	for _, p := range protocol.ParamsOf(&own) {
		if _, given := fields[p.Name]; given && (!p.Required || !p.In(&own).IsZero()) {
			override(p.In(&request), p.In(&own))
		}
	}
	if strings.TrimSpace(request.Description) == "" {
		request.Description = job.Describe(cmp.Or(request.Command, request.Prompt, string(request.Input)), request.Args)
	}
	return request, protocol.Complete(&request)
}

func notAnObject(cause error) error {
	const rule = "each line must be one JSON object"
	if cause == nil {
		return codec.InvalidArgument.Errorf(rule)
	}
	return codec.InvalidArgument.Errorf("%v; %s", cause, rule)
}

// override replaces a default with a line's value. Two maps, such as of env, are merged.
func override(field, value reflect.Value) {
	if field.Kind() != reflect.Map || field.Len() == 0 || value.IsNil() {
		field.Set(value)
		return
	}
	for key, entry := range field.Seq2() {
		if !value.MapIndex(key).IsValid() {
			value.SetMapIndex(key, entry)
		}
	}
	field.Set(value)
}

// Earlier returns, for each job, the indexes of the earlier jobs that its after names by their agent ids.
func Earlier(jobs []Job) ([][]int, error) {
	byAgentID := map[string]int{}
	for i, j := range jobs {
		if first, taken := byAgentID[j.AgentID]; taken && j.AgentID != "" {
			return nil, AtLine(j.Line, codec.InvalidArgument.Errorf("agent_id %s already names the job on line %d", j.AgentID, jobs[first].Line))
		}
		byAgentID[j.AgentID] = i
	}
	earlier := make([][]int, len(jobs))
	for i, j := range jobs {
		for _, name := range j.After {
			other, isMember := byAgentID[name]
			if !isMember || name == "" || slices.Contains(earlier[i], other) {
				continue
			}
			if other >= i {
				return nil, AtLine(j.Line, codec.InvalidArgument.Errorf("after: %s is on line %d, and must come before this one", name, jobs[other].Line))
			}
			earlier[i] = append(earlier[i], other)
		}
	}
	return earlier, nil
}
