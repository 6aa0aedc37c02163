package store

import (
	"strconv"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Daemon is what a daemon's record has beyond a job's. Copies of a record share
// it, so it is changed only through Record.EditDaemon.
type Daemon struct {
	Spec     codec.DaemonSpec `json:"spec"`
	EnvNames []string         `json:"env_names,omitempty"`
	// Life is new each time that a keeper is given the daemon.
	Life string `json:"life,omitempty"`
	// Asked counts the starts that were asked for, the latest by Call. Answered
	// is the latest that is ready, has exited, or has had its time.
	Asked    int64  `json:"asked,omitempty"`
	Answered int64  `json:"answered,omitempty"`
	Call     string `json:"call,omitempty"`
	// Noticed is the latest of this life's events that has become a notice.
	Noticed int `json:"noticed,omitempty"`

	Ready    bool   `json:"ready,omitempty"`
	Port     int    `json:"port,omitempty"`
	URL      string `json:"url,omitempty"`
	Restarts int    `json:"restarts,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

// EditDaemon returns the record's own copy of its Daemon.
func (r *Record) EditDaemon() *Daemon {
	r.Daemon = new(codec.OrZero(r.Daemon))
	return r.Daemon
}

// NoticeID returns the id of the notice for one of this life's events, or for
// its end if that is 0. An event that is reported twice gets the same id, by
// which its owner's ledger knows it.
func (d *Daemon) NoticeID(event int) string {
	return ids.NoticePrefix + d.Life + strconv.Itoa(event+1)
}

func (d *Daemon) describe(job *codec.Job) {
	job.Kind = codec.DaemonKind
	job.Detail = protocol.OrNil(d.Detail)
	job.DaemonReady = new(d.Ready)
	job.DaemonRestarts = new(d.Restarts)
	job.DaemonPort = protocol.OrNil(d.Port)
	job.DaemonURL = protocol.OrNil(d.URL)
}
