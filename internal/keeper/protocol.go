package keeper

import (
	"syscall"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/service"
)

// version covers the messages below and the journal of reports. A keeper may
// be older than its sidecar, so a change must keep the old meaning readable.
const version = 1

// Kinds of frame.
const (
	kindAttach   = "attach"
	kindSnapshot = "snapshot"
	kindOrder    = "order"
	kindReport   = "report"
	kindOutput   = "output"
	kindAnswer   = "answer"
)

// RestartSpec says how to bring back a sidecar that has gone.
type RestartSpec struct {
	Launch service.Launch `json:"launch"`
	// AtOnce revives a sidecar that dies even if it has no jobs.
	AtOnce bool `json:"at_once"`
}

type attach struct {
	Version int          `json:"v"`
	Revival *RestartSpec `json:"revival"`
}

// Snapshot is all that a keeper knows when a sidecar attaches.
type Snapshot struct {
	Version  int      `json:"v"`
	Instance string   `json:"instance"`
	Jobs     []Report `json:"jobs"`
	// State is the keeper's own, and OpenFiles its limit on descriptors. An older keeper tells neither.
	State     *codec.ProcessState `json:"state,omitempty"`
	OpenFiles int                 `json:"open_files,omitempty"`
}

// Spawn describes a job to start.
type Spawn struct {
	ID          string        `json:"id"`
	Argv        []string      `json:"argv"`
	Env         string        `json:"env"` // NAME=value, separated by NUL
	Dir         string        `json:"dir"`
	Stdin       string        `json:"stdin,omitempty"` // a file; none if empty
	MaxDuration time.Duration `json:"max_duration,omitempty"`
	MaxOutput   int64         `json:"max_output"`
	Grace       time.Duration `json:"grace"`
	Confined    bool          `json:"confined,omitempty"` // Argv begins with a sandbox's program
	PTY         bool          `json:"pty,omitempty"`
	OpenStdin   bool          `json:"open_stdin,omitempty"` // after the file, if there is one
	Daemon      *DaemonStart  `json:"daemon,omitempty"`
	// State is to be the job's. Argv must set the part that procstate.ShellCommands does.
	State *codec.ProcessState `json:"state,omitempty"`
}

// DaemonStart makes a job a daemon. The rest is where its DaemonState begins.
type DaemonStart struct {
	Spec        codec.DaemonSpec `json:"spec"`
	Incarnation string           `json:"life"`
	Asked       int64            `json:"asked"`
	Restarts    int              `json:"restarts"`
}

// Input is what to do to a job's process, in the order of the fields.
type Input struct {
	ID     string         `json:"id"`
	Key    string         `json:"key,omitempty"` // by which a repeat is known
	Window Window         `json:"window"`        // zero for no change
	Data   []byte         `json:"data,omitempty"`
	EOF    bool           `json:"eof,omitempty"`
	Signal syscall.Signal `json:"signal,omitempty"`
}

type answer struct {
	Offset int64        `json:"offset"`
	Error  *codec.Error `json:"error,omitempty"`
}

// CloseMode is how a sidecar leaves.
type CloseMode string

// The partings.
const (
	// Detach leaves the keeper to look after what is still running.
	Detach CloseMode = "detach"
	// Shutdown ends the keeper.
	Shutdown CloseMode = "dismiss"
)

// order is a sidecar's message. It may hold several things, to save wake-ups.
type order struct {
	Collected []string `json:"collected,omitempty"`
	Spawn     *Spawn   `json:"spawn,omitempty"`
	Stop      string   `json:"stop,omitempty"`
	// Watch asks for one output frame, once this job's ring is larger than Past.
	Watch   string    `json:"watch,omitempty"`
	Past    int64     `json:"past,omitempty"`
	Parting CloseMode `json:"parting,omitempty"`
	// Restart asks for this daemon's start with the number Asked.
	Restart string   `json:"restart,omitempty"`
	Asked   int64    `json:"asked,omitempty"`
	Argv    []string `json:"argv,omitempty"` // from that start on, if given
	// Input is answered in a frame with the number Call.
	Input *Input `json:"input,omitempty"`
	Call  uint64 `json:"call,omitempty"`
}

// Report is the state of one job.
type Report struct {
	ID         string         `json:"id"`
	Process    proc.ID        `json:"process"`
	StartedAt  int64          `json:"started_at,omitempty"` // Unix ms
	FinishedAt int64          `json:"finished_at,omitempty"`
	Outcome    *codec.Outcome `json:"outcome,omitempty"` // nil until it ends
	Silent     bool           `json:"silent,omitempty"`  // it ended without any output
	Daemon     *DaemonState   `json:"daemon,omitempty"`
	// Resizes are the latest changes of its terminal's size.
	Resizes []screen.Resize `json:"resizes,omitempty"`
	// Lingering is how many ended jobs have left a process that holds their output open.
	Lingering int `json:"lingering,omitempty"`
}

// DaemonState is what a daemon's report adds. Its Process is zero between two.
type DaemonState struct {
	// Incarnation tells this spawn of the daemon from an earlier one under the same id.
	Incarnation string `json:"life"`
	// Asked is the number of the latest start that somebody asked for. Answered
	// catches up when that is ready, has exited, or has had its time.
	Asked    int64   `json:"asked"`
	Answered int64   `json:"answered"`
	Restarts int     `json:"restarts"`
	Ready    bool    `json:"ready,omitempty"`
	Overdue  bool    `json:"overdue,omitempty"` // it should have been ready by now
	Port     int     `json:"port,omitempty"`
	URL      string  `json:"url,omitempty"`
	Detail   string  `json:"detail,omitempty"`
	Events   []Event `json:"events,omitempty"`
}

// Event is something that a daemon's owner is to hear of.
type Event struct {
	Number    int               `json:"number"` // from 1 in each life
	Kind      codec.DaemonEvent `json:"kind"`
	Outcome   codec.Outcome     `json:"outcome"`
	Port      int               `json:"port,omitempty"`
	URL       string            `json:"url,omitempty"`
	Restarts  int               `json:"restarts,omitempty"`
	StartedAt int64             `json:"started_at"` // Unix ms
	At        int64             `json:"at"`
	// From and To bound the output of its process so far.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}
