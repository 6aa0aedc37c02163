package keeper

import (
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/proc"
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
)

// Revival says how to bring back a sidecar that has gone.
type Revival struct {
	Launch service.Launch `json:"launch"`
	// AtOnce revives a sidecar that dies even if it has no jobs.
	AtOnce bool `json:"at_once"`
}

type attach struct {
	Version int      `json:"v"`
	Revival *Revival `json:"revival"`
}

// Snapshot is all that a keeper knows when a sidecar attaches.
type Snapshot struct {
	Version  int      `json:"v"`
	Instance string   `json:"instance"`
	Jobs     []Report `json:"jobs"`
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
}

// Parting is how a sidecar leaves.
type Parting string

// The partings.
const (
	// Detach leaves the keeper to look after what is still running.
	Detach Parting = "detach"
	// Dismiss ends the keeper.
	Dismiss Parting = "dismiss"
)

// order is a sidecar's message. It may hold several things, to save wake-ups.
type order struct {
	Collected []string `json:"collected,omitempty"`
	Spawn     *Spawn   `json:"spawn,omitempty"`
	Stop      string   `json:"stop,omitempty"`
	// Watch asks for one output frame, once this job's ring is larger than Past.
	Watch   string  `json:"watch,omitempty"`
	Past    int64   `json:"past,omitempty"`
	Parting Parting `json:"parting,omitempty"`
}

// Report is the state of one job.
type Report struct {
	ID         string         `json:"id"`
	Process    proc.ID        `json:"process"`
	StartedAt  int64          `json:"started_at,omitempty"` // Unix ms
	FinishedAt int64          `json:"finished_at,omitempty"`
	Outcome    *codec.Outcome `json:"outcome,omitempty"` // nil until it ends
	Silent     bool           `json:"silent,omitempty"`  // it ended without any output
}
