package home

import (
	"cmp"
	"path/filepath"
	"strconv"
)

// Job locates the files of one job.
//
//	JOB.out       its output ring
//	JOB.KIND      scratch files: its inputs and outputs while it runs
//	JOB/ID.md     its whole result as text; ID is its agent id, or else JOB
//	JOB/ID.json   its structured output
//	JOB/history   its transcript
//	JOB/resizes   the sizes that its terminal was given
//	JOB/image-N   its images, from 1
//	JOB/patch     what it changed in its checkout, with patch.originals
type Job struct {
	Session     Session
	ID, AgentID string
	// Confined says that the job runs in a sandbox. A sandbox grants access to whole
	// folders, so every file that such a job may write is in its WritableDir.
	Confined bool
	// Masked says that the job has secrets.
	Masked bool
}

// Kinds of scratch file.
const (
	QueuedFile   = "queued" // the environment of a job that has not started
	StdinFile    = "stdin"
	SchemaFile   = "schema"
	YieldFile    = "yield"
	ResultFile   = "result.json"
	HistoryFile  = "history"
	ArtifactsDir = "artifacts"
	WritableDir  = "writable" // holds the last three, and InputsDir, for a confined job

	MaskedHistoryFile = "history-masked" // the keeper's copy of HistoryFile, without secrets
	MaskedDraftFile   = "history-draft"  // that copy while it is written

	AgentTaskFile   = "agent-task"   // what the driver of a coding agent is to do
	AgentReportFile = "agent-report" // and how that went

	WorkDir     = "work"      // the directory of a job that has one of its own
	KeptWorkDir = "kept-work" // the same, if it stays until the job is removed
	ResumersDir = "resumers"  // has an empty file named for each later job that runs in the KeptWorkDir
	// These hold what jobcar knows of a checkout that is in WorkDir, CheckoutState, or in KeptWorkDir.
	CheckoutState     = "checkout"
	KeptCheckoutState = "kept-checkout"
	AttachedDir       = "attached" // the large bodies that came with its start
	InputsDir         = "inputs"   // its $JOBCAR_INPUTS
)

// ScratchKinds lists the kinds that are removed when a job has ended.
var ScratchKinds = []string{QueuedFile, StdinFile, SchemaFile, YieldFile, ResultFile, HistoryFile, MaskedHistoryFile, MaskedDraftFile, ArtifactsDir, WritableDir, WorkDir, AttachedDir, InputsDir, AgentTaskFile, AgentReportFile}

// Job locates a job's files. Set AgentID and Confined for the paths that depend on them.
func (s Session) Job(id string) Job { return Job{Session: s, ID: id} }

// KeptDir returns the directory of the files that are kept after the job ends. It may not exist.
func (j Job) KeptDir() string { return j.Session.Jobs() + "/" + j.ID }

// Ring returns the file of the job's output.
func (j Job) Ring() string { return j.KeptDir() + ".out" }

// Scratch returns one of the job's scratch files.
func (j Job) Scratch(kind string) string {
	if j.Confined && (kind == ResultFile || kind == HistoryFile || kind == ArtifactsDir || kind == InputsDir) {
		return j.Scratch(WritableDir) + "/" + kind
	}
	return j.KeptDir() + "." + kind
}

// Attachment returns the file of a large body that came with the job's start.
func (j Job) Attachment(name string) string { return filepath.Join(j.Scratch(AttachedDir), name) }

// Files returns the file that holds the contents of the job's artifact files, one after another.
func (j Job) Files() string { return filepath.Join(j.KeptDir(), "files") }

// FileIndex returns the file that says what is where in Files.
func (j Job) FileIndex() string { return filepath.Join(j.KeptDir(), "files.index") }

// LiveHistory returns the file to read the job's transcript from until History is written.
func (j Job) LiveHistory() string {
	if j.Masked {
		return j.Scratch(MaskedHistoryFile)
	}
	return j.Scratch(HistoryFile)
}

// Text returns the file of the job's whole result.
func (j Job) Text() string { return filepath.Join(j.KeptDir(), cmp.Or(j.AgentID, j.ID)+".md") }

// JSON returns the file of the job's structured output.
func (j Job) JSON() string { return filepath.Join(j.KeptDir(), cmp.Or(j.AgentID, j.ID)+".json") }

// History returns the file of the job's transcript.
func (j Job) History() string { return filepath.Join(j.KeptDir(), HistoryFile) }

// Resizes returns the file of the sizes that the job's terminal was given.
func (j Job) Resizes() string { return filepath.Join(j.KeptDir(), "resizes") }

// Image returns the file of the job's nth image.
func (j Job) Image(n int) string { return filepath.Join(j.KeptDir(), "image-"+strconv.Itoa(n)) }

// Patch returns the file of what the job has changed in its checkout.
func (j Job) Patch() string { return filepath.Join(j.KeptDir(), "patch") }

// PatchOriginals returns the file that holds the changed files as they were before.
func (j Job) PatchOriginals() string { return filepath.Join(j.KeptDir(), "patch.originals") }
