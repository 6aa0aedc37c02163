package job

import (
	"maps"
	"slices"
	"strconv"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
)

// Daemon is what a daemon's record has beyond a job's. Copies of a record share
// it, so change it only through Record.EditDaemon.
type Daemon struct {
	Spec codec.DaemonSpec `json:"spec"`
	// EnvNames are the names in its env. The values are not stored.
	EnvNames []string `json:"env_names,omitempty"`
	// SecretNames are those in its secret. Unlike the record's, they leave out what it inherited.
	SecretNames []string `json:"secret_names,omitempty"`
	// EnvDigest tells whether another start has the same env. See DigestEnv.
	EnvDigest string `json:"env_digest,omitempty"`
	// Incarnation is a random token that is new each time that a keeper is given the daemon.
	Incarnation string `json:"life,omitempty"`
	// StartsRequested counts the starts that callers have asked for, and LastCall
	// names the latest request, so that a repeat of it is not counted.
	StartsRequested int64  `json:"asked,omitempty"`
	LastCall        string `json:"call,omitempty"`
	// StartsAnswered is the latest of those starts that is ready, has exited, or has timed out.
	StartsAnswered int64 `json:"answered,omitempty"`
	// LastNotice is the number of this incarnation's latest event that has a notice.
	LastNotice int `json:"noticed,omitempty"`

	Ready    bool   `json:"ready,omitempty"`
	Port     int    `json:"port,omitempty"`
	URL      string `json:"url,omitempty"`
	Restarts int    `json:"restarts,omitempty"`
	Detail   string `json:"detail,omitempty"`
}

// NewDaemon returns the state of a daemon that is about to have its first start.
func NewDaemon(spec codec.DaemonSpec, env map[string]string) *Daemon {
	return &Daemon{Spec: spec, EnvNames: slices.Sorted(maps.Keys(env)), Incarnation: ids.RandomToken(), StartsRequested: 1}
}

// EditDaemon gives the record its own copy of its Daemon, and returns that.
func (r *Record) EditDaemon() *Daemon {
	r.Daemon = new(codec.OrZero(r.Daemon))
	return r.Daemon
}

// NewNotice returns the notice of one of a daemon's events. number is the event's
// within the incarnation, or 0 for the daemon's end. An event that is reported twice
// gets the same id, so it is delivered once.
func NewNotice(daemon Record, number int, about codec.DaemonNotice, outcome codec.Outcome, startedAt, at int64) Record {
	about.NoticeID = ids.NoticePrefix + daemon.Daemon.Incarnation + strconv.Itoa(number+1)
	about.DaemonID = daemon.ID
	rec := Record{
		ID:        about.NoticeID,
		Notice:    &about,
		Spec:      Spec{Type: codec.DaemonKind, Description: daemon.Description},
		Ownership: Ownership{Owner: daemon.Owner, Epoch: protocol.CurrentEpoch},
		Placement: Placement{Runner: daemon.Runner},
		State:     State{AcceptedAt: Now(), StartedAt: startedAt},
	}
	rec.End(outcome, at)
	return rec
}
