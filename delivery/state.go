package delivery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/fault"
)

// maxAdvances is how many requests for a new epoch are remembered, to detect repeats.
const maxAdvances = 16

// state is the result of applying all of a ledger's events. A checkpoint stores it.
type state struct {
	// Origin is the instance id of the first sidecar. It tells this ledger from
	// one that was begun again under the same name.
	Origin         string                `json:"origin"`
	Generation     epoch.Generation      `json:"generation"`
	Advances       []string              `json:"advances,omitempty"` // ids of the latest requests for a new epoch
	AdvancedAt     int64                 `json:"advanced_at,omitempty"`
	Sidecar        *sidecarID            `json:"tenant,omitempty"`  // the one that holds the session, if any
	Running        int                   `json:"running,omitempty"` // jobs that were running when the last one left
	Consumed       idSet                 `json:"consumed"`          // job ids and delivery ids
	Offers         []*offer              `json:"offers,omitempty"`  // oldest first
	Transfers      map[string]transfer   `json:"transfers"`         // by job id
	Assignments    map[string]assignment `json:"trusts"`            // see authorizer
	RemoteJobsHome string                `json:"errand_home,omitempty"`
	DamagedAt      int64                 `json:"damaged_at,omitempty"`
	groupTable

	offerOf map[string]*offer // by job id
	// clock is a logical clock. It tells whether an offer was sent before or after
	// a caller began to wait.
	clock uint64
}

// offer is a batch that is not yet acknowledged. It outlives its epoch, because
// the acknowledgement may be late, or its conversation may be resumed.
type offer struct {
	ID       string   `json:"id"`
	Jobs     []string `json:"jobs"`
	Epoch    uint64   `json:"epoch"`
	Holder   string   `json:"holder,omitempty"`
	MaxChars int      `json:"max_chars,omitempty"`
	At       int64    `json:"at"`
	// UnloggedVia is set for an inline offer that is not in the ledger yet. It is
	// the command that the offer was made for.
	UnloggedVia string `json:"unlogged,omitempty"`

	unsent bool   // it is an inline offer that no caller has been handed yet
	sentAt uint64 // the state's clock when it was last handed to a caller
}

// transfer records that a job was moved to another epoch, to another session, or by
// rejection out of every conversation.
type transfer struct {
	Epoch    uint64 `json:"epoch,omitempty"`
	To       string `json:"to,omitempty"`
	Rejected bool   `json:"rejected,omitempty"`
	At       int64  `json:"at"`
}

func newState() *state {
	s := &state{}
	s.rebuild()
	return s
}

// rebuild makes a state usable after it was decoded, and recomputes offerOf.
func (s *state) rebuild() {
	if s.Consumed == nil {
		s.Consumed = idSet{}
	}
	if s.Transfers == nil {
		s.Transfers = map[string]transfer{}
	}
	if s.Assignments == nil {
		s.Assignments = map[string]assignment{}
	}
	maps.DeleteFunc(s.Consumed, func(_ string, series *idRanges) bool { return series == nil })
	s.Offers = slices.DeleteFunc(s.Offers, func(o *offer) bool { return o == nil })
	s.reindexGroups()
	s.offerOf = map[string]*offer{}
	for _, o := range s.Offers {
		for _, id := range o.Jobs {
			s.offerOf[id] = o
		}
	}
}

// apply changes the state by one event.
func (s *state) apply(e event) {
	s.clock++
	switch e.Kind {
	case eventOpened, eventLeft:
		s.Sidecar = e.Sidecar
		s.Running = e.Running
		s.Origin = cmp.Or(s.Origin, codec.OrZero(e.Sidecar).Instance)
	case eventAssigned:
		s.Assignments[e.Request] = assignment{Assignee: codec.OrZero(e.Assignee), At: e.At}
	case eventRemoteJob, eventLocalJob:
		s.RemoteJobsHome = e.Request
	case eventAdvanced:
		s.Generation.Advance(e.Key)
		s.AdvancedAt = e.At
		s.Advances = append(s.Advances, e.Request)
		s.Advances = s.Advances[max(0, len(s.Advances)-maxAdvances):]
	case eventDamaged:
		s.DamagedAt = e.At
	case eventClosed:
		s.Generation.Closed = true
	case eventOffered:
		s.addOffer(e)
	case eventReoffered:
		if o := s.findOffer(e.Delivery); o != nil {
			o.Holder = e.Holder
			o.At = e.At
			o.sentAt = s.clock
			o.unsent = false
		}
	case eventAcked, eventForgotten, eventMoved:
		s.Consumed.add(e.Delivery, e.At)
		for _, id := range e.Jobs {
			s.Consumed.add(id, e.At)
			s.setTransfer(id, e)
			s.removeFromOffer(id)
			s.countMember(id, codec.Cancelled, e.At) // in case it leaves before its result has arrived
		}
	case eventRejected:
		for _, id := range e.Jobs {
			s.Transfers[id] = transfer{Epoch: s.Transfers[id].Epoch, Rejected: true, At: e.At}
			s.removeFromOffer(id)
		}
	case eventGroupStarted:
		s.addGroup(e.Group, e.At)
	case eventMemberEnded:
		s.countMember(e.Member, e.Status, e.At)
	case eventGroupStopped, eventGroupAnnounced, eventGroupDropped:
		s.applyToGroup(e)
	case eventAdopted:
		for _, id := range e.Jobs {
			s.setTransfer(id, e)
			s.removeFromOffer(id)
		}
	case eventExpired:
		s.expire(e.Before)
	case eventDeadLettered:
	}
}

func (s *state) addOffer(e event) {
	if o := s.findOffer(e.Delivery); o != nil { // an inline offer has reached the ledger
		o.UnloggedVia = ""
		return
	}
	o := &offer{ID: e.Delivery, Jobs: slices.Clone(e.Jobs), Epoch: e.Epoch, Holder: e.Holder, MaxChars: e.MaxChars, At: e.At, sentAt: s.clock}
	s.Offers = append(s.Offers, o)
	for _, id := range o.Jobs {
		s.offerOf[id] = o
	}
}

// setTransfer notes where e moves a job. If e moves it nowhere, any earlier note goes.
func (s *state) setTransfer(jobID string, e event) {
	if e.Epoch == 0 && e.To == "" {
		delete(s.Transfers, jobID)
		return
	}
	s.Transfers[jobID] = transfer{Epoch: e.Epoch, To: e.To, At: e.At}
}

// removeFromOffer takes a job out of its offer, and drops the offer if that empties it.
func (s *state) removeFromOffer(jobID string) {
	o := s.offerOf[jobID]
	if o == nil {
		return
	}
	delete(s.offerOf, jobID)
	o.Jobs = slices.DeleteFunc(o.Jobs, func(member string) bool { return member == jobID })
	if len(o.Jobs) == 0 {
		s.Offers = slices.DeleteFunc(s.Offers, func(other *offer) bool { return other == o })
	}
}

func (s *state) expire(before int64) {
	maps.DeleteFunc(s.Consumed, func(_ string, series *idRanges) bool { return series.UpdatedAt < before })
	maps.DeleteFunc(s.Transfers, func(_ string, t transfer) bool { return t.At < before })
	maps.DeleteFunc(s.Assignments, func(_ string, a assignment) bool { return a.At < before })
	s.Offers = slices.DeleteFunc(s.Offers, func(o *offer) bool { return o.At < before })
	s.dropGroups(func(g *groupState) bool { return g.Status.Done && g.ChangedAt < before })
	s.rebuild()
}

// findOffer returns the unacknowledged batch with the given id, or nil.
func (s *state) findOffer(deliveryID string) *offer {
	if i := slices.IndexFunc(s.Offers, func(o *offer) bool { return o.ID == deliveryID }); i >= 0 {
		return s.Offers[i]
	}
	return nil
}

// wasSent reports whether the job is in a batch that a caller has been handed.
func (s *state) wasSent(jobID string) bool {
	o := s.offerOf[jobID]
	return o != nil && !o.unsent
}

// isConsumed is the check that drops duplicates.
func (s *state) isConsumed(jobID string) bool {
	return s.Consumed.has(jobID) && !fault.Disabled(fault.Deduplication)
}

// epochOf returns a job's epoch: the one it was tagged with, unless it was adopted since.
func (s *state) epochOf(jobID string, tagged uint64) uint64 {
	return max(tagged, s.Transfers[jobID].Epoch)
}

// admits reports whether the job belongs to the current conversation, and was not rejected.
func (s *state) admits(jobID string, tagged uint64) bool {
	if s.Transfers[jobID].Rejected {
		return false
	}
	return s.Generation.Admits(s.epochOf(jobID, tagged)) || fault.Disabled(fault.EpochFence)
}

// mayHaveBeenSeen reports whether p is older than some damage to the streams, in
// which the record of an offer may have been lost.
func (s *state) mayHaveBeenSeen(p *pending) bool {
	return s.DamagedAt != 0 && min(p.finishedAt, p.publishedAt) <= s.DamagedAt
}
