package home

import (
	"cmp"
	"path/filepath"
	"strconv"
)

// Job locates the files of one job.
//
//	JOB.out       its output ring
//	JOB.KIND      scratch: what it is given or writes, until it ends
//	JOB/ID.md     its whole result as text; ID is its agent id, or else JOB
//	JOB/ID.json   its structured output
//	JOB/history   its transcript
//	JOB/image-N   its images, from 1
type Job struct {
	Session     Session
	ID, AgentID string
	// Confined says that the job runs in a sandbox. Sandboxes grant whole folders,
	// so all that such a job may write is in its WritableDir.
	Confined bool
}

// Kinds of scratch file.
const (
	WaitingFile  = "queued" // the environment of a job that has not started
	StdinFile    = "stdin"
	SchemaFile   = "schema"
	YieldFile    = "yield"
	ResultFile   = "result.json"
	HistoryFile  = "history"
	ArtifactsDir = "artifacts"
	WritableDir  = "writable" // holds the last three for a confined job
)

// ScratchKinds lists every kind of scratch file.
var ScratchKinds = []string{WaitingFile, StdinFile, SchemaFile, YieldFile, ResultFile, HistoryFile, ArtifactsDir, WritableDir}

// Job returns the files of a job, as far as they do not depend on an agent id.
func (s Session) Job(id string) Job { return Job{Session: s, ID: id} }

// KeptDir returns the directory of what is kept of the job, if anything is.
func (j Job) KeptDir() string { return j.Session.Jobs() + "/" + j.ID }

// Ring returns the file of the job's output.
func (j Job) Ring() string { return j.KeptDir() + ".out" }

// Scratch returns one of the job's scratch files.
func (j Job) Scratch(kind string) string {
	if j.Confined && (kind == ResultFile || kind == HistoryFile || kind == ArtifactsDir) {
		return j.Scratch(WritableDir) + "/" + kind
	}
	return j.KeptDir() + "." + kind
}

// Text returns the file of the job's whole result.
func (j Job) Text() string { return filepath.Join(j.KeptDir(), cmp.Or(j.AgentID, j.ID)+".md") }

// JSON returns the file of the job's structured output.
func (j Job) JSON() string { return filepath.Join(j.KeptDir(), cmp.Or(j.AgentID, j.ID)+".json") }

// History returns the file of the job's transcript.
func (j Job) History() string { return filepath.Join(j.KeptDir(), HistoryFile) }

// Image returns the file of the job's nth image.
func (j Job) Image(n int) string { return filepath.Join(j.KeptDir(), "image-"+strconv.Itoa(n)) }
