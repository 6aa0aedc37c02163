package keeper

import (
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/watch"
	"github.com/jobcar/jobcar/internal/wire"
)

// The messages between a sidecar and its keeper. The sidecar sends an
// attachRequest and gets a Snapshot. From then on it sends requests, and gets
// Reports, input replies, and the id of a job that has new output.

// version covers these messages and the exit log. A keeper may be older than its
// sidecar, so every change must keep the meaning of the existing fields.
const version = 1

// Kinds of frame.
const (
	kindAttach     = "attach"
	kindSnapshot   = "snapshot"
	kindRequest    = "order"
	kindReport     = "report"
	kindOutput     = "output"
	kindInputReply = "answer"
)

// RestartSpec tells the keeper how to restart a sidecar that has gone.
type RestartSpec struct {
	Launch service.Launch `json:"launch"`
	// WithoutJobs restarts a sidecar that has died even if it has no jobs.
	WithoutJobs bool `json:"at_once"`
}

type attachRequest struct {
	Version     int          `json:"v"`
	RestartSpec *RestartSpec `json:"revival"`
}

// Snapshot is the keeper's state at the moment that a sidecar attaches.
type Snapshot struct {
	Version int `json:"v"`
	// Instance identifies this run of the keeper.
	Instance string `json:"instance"`
	// Jobs has the running jobs, and the ended ones that have not been collected.
	Jobs []Report `json:"jobs"`
	// State is the keeper's own process state, and OpenFiles its limit on file
	// descriptors. An older keeper sends neither.
	State     *protocol.ProcessState `json:"state,omitempty"`
	OpenFiles int                    `json:"open_files,omitempty"`
	// Watches says that the keeper carries out watches, which an older one ignores.
	Watches bool `json:"watches,omitempty"`
	// Masks says that the keeper carries out Spawn.Masking, which an older one ignores.
	Masks bool `json:"masks,omitempty"`
}

// Spawn describes a job to start.
type Spawn struct {
	ID          string        `json:"id"`
	Argv        []string      `json:"argv"`
	Env         string        `json:"env"` // NAME=value entries, separated by NUL
	Dir         string        `json:"dir"`
	Stdin       string        `json:"stdin,omitempty"` // the path of a file to read, if any
	MaxDuration time.Duration `json:"max_duration,omitempty"`
	MaxOutput   int64         `json:"max_output"`         // the capacity of its ring
	Grace       time.Duration `json:"grace"`              // from SIGTERM to SIGKILL
	Confined    bool          `json:"confined,omitempty"` // Argv begins with a sandbox program
	PTY         bool          `json:"pty,omitempty"`
	OpenStdin   bool          `json:"open_stdin,omitempty"` // accept Input, which follows the Stdin file
	Watch       watch.Spec    `json:"notify"`
	Daemon      *DaemonStart  `json:"daemon,omitempty"`
	Masking     *Masking      `json:"masking,omitempty"` // check Snapshot.Masks first
	// State is the process state that the job should have. Argv itself must run procstate.ShellCommands.
	State *protocol.ProcessState `json:"state,omitempty"`
	// Supervisor says that the main process looks after the others. A stop reaches it before
	// them, and they do not outlive it.
	Supervisor bool `json:"supervisor,omitempty"`
}

// DaemonStart makes a job a daemon. The fields after Spec are the initial values of its DaemonState.
type DaemonStart struct {
	Spec            codec.DaemonSpec `json:"spec"`
	Incarnation     string           `json:"life"`
	StartsRequested int64            `json:"asked"`
	Restarts        int              `json:"restarts"`
}

// Input is something to send to a job's process. Its parts are applied in the order of the fields.
type Input struct {
	ID     string         `json:"id"`
	Key    string         `json:"key,omitempty"` // a later input with the same key is ignored
	Window Window         `json:"window"`        // zero for no change
	Data   []byte         `json:"data,omitempty"`
	EOF    bool           `json:"eof,omitempty"`
	Signal syscall.Signal `json:"signal,omitempty"`
}

type inputReply struct {
	Offset int64        `json:"offset"` // the size of the job's output before the input
	Error  *codec.Error `json:"error,omitempty"`
}

// CloseMode says what becomes of the keeper when its sidecar leaves on purpose.
type CloseMode string

const (
	// Detach leaves the keeper running for as long as it has jobs.
	Detach CloseMode = "detach"
	// Shutdown makes the keeper stop its jobs and exit.
	Shutdown CloseMode = "dismiss"
)

// request is a message from the sidecar. Each field is optional, and matches a method of Link.
type request struct {
	Collected []string `json:"collected,omitempty"`
	Spawn     *Spawn   `json:"spawn,omitempty"`
	Stop      string   `json:"stop,omitempty"`
	// Watch asks for one output frame, once this job's ring is larger than Past.
	Watch     string    `json:"watch,omitempty"`
	Past      int64     `json:"past,omitempty"`
	CloseMode CloseMode `json:"parting,omitempty"`
	// Restart names a daemon, and Number is that of the start that is requested.
	Restart string   `json:"restart,omitempty"`
	Number  int64    `json:"asked,omitempty"`
	Argv    []string `json:"argv,omitempty"` // if set, the daemon's argv from that start on
	// Stored names a job, and StoredEvent the last of its watch events that is on disk.
	Stored      string `json:"stored,omitempty"`
	StoredEvent string `json:"stored_event,omitempty"`
	// These get a reply, in a frame with the number Call.
	MaskTranscript string      `json:"mask_transcript,omitempty"`
	SetWatch       *watchOrder `json:"set_watch,omitempty"`
	Input          *Input      `json:"input,omitempty"`
	Call           uint64      `json:"call,omitempty"`
}

// watchOrder replaces the watch of a job.
type watchOrder struct {
	ID   string     `json:"id"`
	Spec watch.Spec `json:"spec"`
}

// Report is the state of one job. One that announces a watch event has only ID,
// WatchEvents and Lingering.
type Report struct {
	ID         string         `json:"id"`
	Process    proc.ID        `json:"process"`               // zero before it starts, and between a daemon's processes
	StartedAt  int64          `json:"started_at,omitempty"`  // Unix ms
	FinishedAt int64          `json:"finished_at,omitempty"` // Unix ms
	Outcome    *codec.Outcome `json:"outcome,omitempty"`     // nil until it ends
	Silent     bool           `json:"silent,omitempty"`      // it ended without any output
	Daemon     *DaemonState   `json:"daemon,omitempty"`
	// WatchEvents are those that no sidecar has said it has stored, oldest first.
	WatchEvents []watch.Event `json:"watch_events,omitempty"`
	// Resizes are the latest changes of its terminal's size.
	Resizes []screen.Resize `json:"resizes,omitempty"`
	// Lingering counts the keeper's ended jobs whose output pipe is still held open
	// by a leftover process. Each of them uses file descriptors.
	Lingering int `json:"lingering,omitempty"`
}

// DaemonState is the part of a Report that only a daemon has.
type DaemonState struct {
	// Incarnation distinguishes this Spawn of the daemon from an earlier one with the same id.
	Incarnation string `json:"life"`
	// StartsRequested is the number of the latest start or restart that a caller requested.
	StartsRequested int64 `json:"asked"`
	// StartsAnswered becomes equal to that when the caller can have its reply: the process
	// is ready, has exited, or has taken too long.
	StartsAnswered int64   `json:"answered"`
	Restarts       int     `json:"restarts"`
	Ready          bool    `json:"ready,omitempty"`
	Overdue        bool    `json:"overdue,omitempty"` // it should have been ready by now
	Port           int     `json:"port,omitempty"`
	URL            string  `json:"url,omitempty"`
	Detail         string  `json:"detail,omitempty"`
	Events         []Event `json:"events,omitempty"` // the latest, oldest first
}

// Event is a change in a daemon that its owner should be told about.
type Event struct {
	Number    int               `json:"number"` // counts from 1 for each Spawn
	Kind      codec.DaemonEvent `json:"kind"`
	Outcome   codec.Outcome     `json:"outcome"`
	Port      int               `json:"port,omitempty"`
	URL       string            `json:"url,omitempty"`
	Restarts  int               `json:"restarts,omitempty"`
	StartedAt int64             `json:"started_at"` // Unix ms
	At        int64             `json:"at"`         // Unix ms
	// From and To are the offsets of what the current process has printed so far.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// receive reads the next frame, and decodes its body into message.
func receive(conn *wire.Conn, message any) error {
	frame, err := conn.Receive()
	if err != nil {
		return err
	}
	return marshal.Unpack(frame.Body, message)
}
