package agent

import (
	"os"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// fileVersion is the version of a stored Task or Report. A driver may outlive the release
// that started it, so a later sidecar must be able to read its Report.
const fileVersion = 1

// Task is what a sidecar asks of a job's driver.
type Task struct {
	Version    int        `json:"v"`
	Name       string     `json:"name"`
	Definition Definition `json:"definition"`
	Prompt     string     `json:"prompt"`
	Schema     string     `json:"schema,omitempty"`
	Permit     string     `json:"permit"`
	// Session is the agent's id of the conversation to continue, if any.
	Session string `json:"session,omitempty"`
	// Dir is not in the file, because a checkout's is known only at the launch.
	Dir string `json:"-"`

	StartTimeout  time.Duration `json:"start_timeout"`
	AskTimeout    time.Duration `json:"ask_timeout"`
	StopGrace     time.Duration `json:"stop_grace"`
	MaxOutput     int64         `json:"max_output"`
	MaxTranscript int64         `json:"max_transcript"`
	MaxRequests   int64         `json:"max_requests"`
	MaxRefusals   int           `json:"max_refusals"`
	MaxMessage    int           `json:"max_message"`
	MaxDepth      int           `json:"max_depth"`
}

// Pack returns the content of the task's file.
func (t Task) Pack() []byte {
	t.Version = fileVersion
	return marshal.Pack(t)
}

// ReadTask reads a file that holds what Task.Pack returned.
func ReadTask(path string) (Task, error) { return read[Task](path) }

// Report is what a driver has to tell. The driver replaces the file as it goes, so that one
// which is killed still leaves the agent's session and what was refused.
type Report struct {
	Version int `json:"v"`
	codec.AgentReport
	// Answer is the final message of the last turn. It is set only with StopReason.
	Answer string `json:"answer,omitempty"`
	// Failure says why the job has failed, if it has.
	Failure string `json:"failure,omitempty"`
}

// Save replaces the report's file. As with a job's other files, the keeper's checksum
// stands in for a sync.
func (r Report) Save(path string) error {
	r.Version = fileVersion
	draft := path + ".new"
	if err := os.WriteFile(draft, marshal.Pack(r), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// ReadReport reads what Report.Save wrote.
func ReadReport(path string) (Report, error) { return read[Report](path) }

func read[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = marshal.UnpackVersioned(path, fileVersion, data, &value)
	}
	return value, err
}
