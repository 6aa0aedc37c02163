package delivery

import (
	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
)

// eventKind says what an event records. The values are stored, so they never change.
type eventKind string

const (
	eventOpened       eventKind = "opened"    // Sidecar took the session, or checked that it still has it
	eventLeft         eventKind = "left"      // the sidecar released the session, with Running jobs
	eventAdvanced     eventKind = "advanced"  // the next epoch began, for the conversation Key
	eventClosed       eventKind = "closed"    // the session was closed
	eventOffered      eventKind = "offered"   // Jobs were offered to Holder as the batch Delivery
	eventReoffered    eventKind = "reoffered" // the batch Delivery was offered again
	eventAcked        eventKind = "acked"     // the batch Delivery, of Jobs, was consumed
	eventDeadLettered eventKind = "buried"    // Jobs became dead letters; it changes no state
	eventAdopted      eventKind = "adopted"   // Jobs were brought into Epoch
	eventMoved        eventKind = "moved"     // Jobs were given to the session To
	eventForgotten    eventKind = "forgotten" // Jobs were erased
	eventAssigned     eventKind = "entrusted" // the job or series Request goes to Assignee
	eventRemoteJob    eventKind = "sent"      // RemoteJob was sent, if set; Request is the id of the home that has a record of every remote job
	eventLocalJob     eventKind = "local"     // like eventRemoteJob, for a job that runs in its owner's home
	eventDamaged      eventKind = "damaged"   // the streams were found to have lost data
	eventExpired      eventKind = "expired"   // state older than Before was dropped; it also forces a checkpoint
	eventRejected     eventKind = "rejected"  // Jobs were taken out of their batch, to become dead letters

	eventGroupStarted   eventKind = "group"           // Group was started
	eventMemberEnded    eventKind = "member"          // Member, a job of a group, ended with Status
	eventGroupStopped   eventKind = "group_stopped"   // the rest of the group Request is to be cancelled
	eventGroupAnnounced eventKind = "group_announced" // a caller was told that the group Request is done
	eventGroupDropped   eventKind = "group_dropped"   // the group Request was forgotten, to make room
)

// event is one step in a session's ledger. Its kind says which fields are used.
// Times are in Unix milliseconds. Here and in the package's other stored types, the
// kinds and json tags are the stored format, so some differ from the Go names.
type event struct {
	Kind      eventKind    `json:"kind"`
	At        int64        `json:"at"`
	Jobs      []string     `json:"jobs,omitempty"`
	Published []int64      `json:"published,omitempty"` // for the history: when each of Jobs was published
	Ends      []jobEnd     `json:"ends,omitempty"`      // for another home: how each of Jobs ended
	Detail    string       `json:"detail,omitempty"`    // for the history
	Via       string       `json:"via,omitempty"`       // for the history: the caller's command
	Delivery  string       `json:"delivery,omitempty"`
	Holder    string       `json:"holder,omitempty"`
	MaxChars  int          `json:"max_chars,omitempty"`
	Epoch     uint64       `json:"epoch,omitempty"`
	Key       epoch.Key    `json:"key,omitempty"`
	Request   string       `json:"request,omitempty"`
	To        string       `json:"to,omitempty"`
	Before    int64        `json:"before,omitempty"`
	Sidecar   *sidecarID   `json:"tenant,omitempty"`
	Running   int          `json:"running,omitempty"`
	Assignee  *Assignee    `json:"trustee,omitempty"`
	RemoteJob *RemoteJob   `json:"errand,omitempty"`
	Group     *Group       `json:"group,omitempty"`
	Member    string       `json:"member,omitempty"`
	Status    codec.Status `json:"status,omitempty"`
}

// sidecarID identifies one run of a sidecar.
type sidecarID struct {
	Instance string `json:"instance"` // random
	Host     string `json:"host"`     // the machine's name
	PID      int    `json:"pid"`
}

// eventAbout returns an event that lists the given results.
func eventAbout(kind eventKind, results []*pending) event {
	e := event{Kind: kind}
	for _, p := range results {
		e.Jobs = append(e.Jobs, p.id)
		e.Published = append(e.Published, p.publishedAt)
	}
	return e
}

// concernsOneBatch reports whether e cannot affect any batch other than its own. A member's
// end is such an event, since the batches of its group wait for every earlier event.
func (e event) concernsOneBatch() bool {
	return e.Kind == eventOffered || e.Kind == eventReoffered || e.Kind == eventAcked || e.Kind == eventMemberEnded || e.Kind == eventLocalJob
}

// needsCheckpoint reports whether the state must be saved after e. Ledger records
// expire, and the effect of these events must outlast them.
func (e event) needsCheckpoint() bool {
	return e.Kind == eventAdvanced || e.Kind == eventClosed || e.Kind == eventLeft || e.Kind == eventExpired
}
