package codec

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"strings"

	"github.com/jobcar/jobcar/subjects"
)

// Operations of a worker, which calls them on its own session's sidecar.
var (
	OpWorkTake   = Op[WorkTakeParams, WorkTakeReply]{"work_take", "Take tasks from a pool, each for the time of a lease"}
	OpWorkBeat   = Op[WorkBeatParams, WorkBeatReply]{"work_beat", "Renew leases, report progress, and learn which tasks to stop"}
	OpWorkFinish = Op[WorkFinishParams, WorkFinishReply]{"work_finish", "End tasks, each with its data or its error"}
	OpWorkRead   = Op[WorkReadParams, Text]{"work_read", "Print one of a task's input files"}
	OpWorkWrite  = Op[WorkWriteParams, None]{"work_write", "Store a piece of a file or of the data that a task returns"}
)

// MinLeaseMS is the shortest lease that a worker can ask for.
const MinLeaseMS = 100

// WorkTakeParams asks for tasks.
type WorkTakeParams struct {
	Pool      string `json:"pool" required:"true" help:"the pool to take tasks from"`
	Max       int    `json:"max,omitempty" default:"1" help:"the most tasks to take"`
	WaitMS    int64  `json:"wait_ms,omitempty" help:"wait this many milliseconds for the first task"`
	LeaseMS   int64  `json:"lease_ms,omitempty" default:"30000" help:"a task is lost after this many milliseconds without a beat"`
	RequestID string `json:"request_id,omitempty" help:"a key that makes a repeat return the same tasks, and end the earlier call"`
	// Cancel only ends the waiting take that has RequestID, and returns what that has taken.
	Cancel bool `json:"cancel,omitempty"`
	// Presence is a subject under _INBOX on which a worker on the bus answers requests. Once
	// nobody is subscribed to it, the take ends and claims nothing.
	Presence string `json:"presence,omitempty"`
}

// Check refuses a bad name, and a lease that no worker could keep.
func (p *WorkTakeParams) Check() error {
	if p.LeaseMS < MinLeaseMS {
		return InvalidArgument.Errorf("lease_ms must be at least %d", MinLeaseMS)
	}
	if p.Presence != "" && (!subjects.IsReply(p.Presence) || strings.ContainsAny(p.Presence, "*> \t\r\n")) {
		return InvalidArgument.Errorf("presence must be a subject under _INBOX, not %.64q", p.Presence)
	}
	return cmp.Or(checkSession("pool", p.Pool), checkKey("request_id", p.RequestID), checkKey("presence", p.Presence))
}

// WorkTakeReply has no tasks if none came in time.
type WorkTakeReply struct {
	Tasks []Task `json:"tasks"`
}

// Task is a job as its worker sees it.
type Task struct {
	JobID       string  `json:"job_id"`
	Input       RawJSON `json:"input"`   // as given to start
	Attempt     int     `json:"attempt"` // from 1
	Description string  `json:"description"`
	// Schema is what the task's data is checked against.
	Schema      RawJSON `json:"schema,omitempty"`
	Traceparent string  `json:"traceparent,omitempty"` // W3C trace context
	// Files are the job's input files, which work_read returns. On the sidecar's machine
	// they are also under InputsDir.
	Files     []TaskFile `json:"files,omitempty"`
	InputsDir string     `json:"inputs_dir,omitempty"` // where its files are on the sidecar's machine
}

// TaskFile is one input file of a task. In a folder, its name has slashes.
type TaskFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// WorkBeatParams renews leases.
type WorkBeatParams struct {
	IDs       []string `json:"ids" required:"true" help:"a task that is still being worked on (repeatable)"`
	Attempt   int      `json:"attempt,omitempty" help:"renew only this attempt; a task that has gone on to another is to stop"`
	Output    string   `json:"output,omitempty" help:"text to add to the output of each, as it is"`
	RequestID string   `json:"request_id,omitempty" help:"a key that makes a repeat add no output"`
}

// Check refuses a bad key.
func (p *WorkBeatParams) Check() error { return checkKey("request_id", p.RequestID) }

// WorkBeatReply names the tasks to give up: those that were stopped, have timed out or
// have ended, and those that this session does not have.
type WorkBeatReply struct {
	Stop []string `json:"stop"` // the ids of those tasks
}

// Finish is the end of one task. With no Error the task has succeeded. An Error that is empty
// counts too, unless there is Data.
type Finish struct {
	JobID   string         `json:"job_id,omitempty" help:"the task to end"`
	Attempt int            `json:"attempt,omitempty" help:"refuse the finish unless this attempt is the present one"`
	Data    RawJSON        `json:"data,omitempty" help:"its structured output, as JSON"`
	Error   *string        `json:"error,omitempty" help:"why it failed"`
	Output  string         `json:"output,omitempty" help:"text to add to its output, as it is"`
	Files   []ReturnedFile `json:"files,omitempty"` // small files that come back with its result
}

// ReturnedFile is a small file that comes back with a task's result. A larger one is sent
// beforehand, with work_write.
type ReturnedFile struct {
	Name       string `json:"name"`
	Data       []byte `json:"data"`
	Executable bool   `json:"executable,omitempty"`
}

// Failure returns why the task failed, or "" if it succeeded.
func (f *Finish) Failure() string {
	if f.Error != nil && f.Data == "" {
		return cmp.Or(*f.Error, "the worker gave no reason") // many exceptions have no message
	}
	return OrZero(f.Error)
}

// Check refuses a finish that is malformed.
func (f *Finish) Check() error {
	switch {
	case f.JobID == "":
		return InvalidArgument.Errorf("job_id is required")
	case f.Data != "" && f.Failure() != "":
		return InvalidArgument.Errorf("give data or error, not both")
	case f.Data != "" && !json.Valid([]byte(f.Data)):
		return InvalidArgument.Errorf("data must be JSON, not %.64q", f.Data)
	}
	names := map[string]bool{}
	for _, file := range f.Files {
		if err := checkTaskFileName(file.Name); err != nil {
			return err
		}
		names[file.Name] = true
	}
	return checkFolders(names)
}

// WorkFinishParams ends one task, or all of Tasks.
type WorkFinishParams struct {
	Finish
	Tasks []Finish `json:"tasks,omitempty"` // several finishes, in place of the other parameters
}

// Check refuses a mix of the two forms. Each of Tasks is checked by itself later, so that
// a bad one does not hold up the rest.
func (p *WorkFinishParams) Check() error {
	if len(p.Tasks) == 0 {
		return p.Finish.Check()
	}
	if cmp.Or(p.JobID, string(p.Data), OrZero(p.Error), p.Output) != "" || len(p.Files) > 0 {
		return InvalidArgument.Errorf("with tasks, each of them has its own job_id, data, error, output and files")
	}
	return nil
}

// WorkFinishReply says which finishes count. A repeat gets the same answer. A request for
// one task, without tasks, fails instead of listing it as refused.
type WorkFinishReply struct {
	Finished []string        `json:"finished"` // the ids of the tasks whose finish counts
	Refused  []RefusedFinish `json:"refused"`
}

// RefusedFinish is a finish that is not delivered. Its code is NotFound if the task is no
// longer this worker's, as when its lease has run out.
type RefusedFinish struct {
	JobID   string `json:"job_id"`
	Code    Code   `json:"code"`
	Message string `json:"message"`
}

// WorkReadParams asks for a piece of a task's input file.
type WorkReadParams struct {
	JobID  string `json:"job_id" required:"true" help:"the task"`
	Name   string `json:"name" required:"true" help:"the file's name, as in the task's files"`
	Offset int64  `json:"offset,omitempty"` // the byte to start at, such as an earlier next_offset
}

// Check refuses a name that leads out of the task's files.
func (p *WorkReadParams) Check() error { return checkTaskFileName(p.Name) }

// WorkWriteParams sends a piece of something too large for a finish. The piece becomes
// the end of the file, so send the pieces in order.
type WorkWriteParams struct {
	JobID   string `json:"job_id" required:"true"`
	Attempt int    `json:"attempt,omitempty"` // as in Finish
	// Name is that of a file to return. Without one, the piece is of the task's data, and
	// the finish then has none.
	Name       string `json:"name,omitempty"`
	Offset     int64  `json:"offset,omitempty"`     // where this piece begins
	Data       []byte `json:"data"`                 // the piece
	Executable bool   `json:"executable,omitempty"` // the file gets a run bit
}

// Check refuses a name that leads out of the task's files.
func (p *WorkWriteParams) Check() error {
	if p.Name == "" {
		return nil
	}
	return checkTaskFileName(p.Name)
}

func checkTaskFileName(name string) error {
	if !fs.ValidPath(name) || name == "." || strings.ContainsRune(name, 0) {
		return InvalidArgument.Errorf("a file's name must be a relative path with no . or .. in it, not %.64q", name)
	}
	return nil
}

// ForWorker reports whether the job goes to a worker, and not to a shell.
func (p *StartParams) ForWorker() bool { return p.Input != "" }

// checkForWorker refuses what only a process could use, and describes a task that has no
// description.
func (p *StartParams) checkForWorker() error {
	switch {
	case !p.ForWorker():
		return nil
	case cmp.Or(p.Command, p.Agent, p.Resume) != "":
		return InvalidArgument.Errorf("input is for a worker, and goes with no command or agent")
	case p.Pool == "":
		return InvalidArgument.Errorf("input needs a pool, from which a worker takes it")
	case len(p.Args)+len(p.Variables()) > 0 || p.WorkingDir != "" || p.StdinFile != "" || p.Stdin || p.PTY:
		return InvalidArgument.Errorf("args, env, secret, working_dir, stdin_file, stdin and pty mean nothing to a worker; put what it needs in input")
	case p.Worktree:
		return InvalidArgument.Errorf("a worker gets no worktree; start a command in the pool instead")
	case !json.Valid([]byte(p.Input)):
		return InvalidArgument.Errorf("input must be JSON, not %.64q", p.Input)
	}
	if strings.TrimSpace(p.Description) == "" {
		p.Description = "a task for pool " + p.Pool
	}
	return nil
}
