package delivery

import (
	"cmp"
	"maps"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/fault"
)

// eventKind is stored, so its values never change.
type eventKind string

const (
	opened    eventKind = "opened"    // a sidecar took the session
	left      eventKind = "left"      // and gave it up
	advanced  eventKind = "advanced"  // the next epoch began
	closed    eventKind = "closed"    // the session was closed
	offered   eventKind = "offered"   // Jobs became the batch Delivery
	reoffered eventKind = "reoffered" // that batch went out again
	acked     eventKind = "acked"     // and was consumed
	buried    eventKind = "buried"    // Jobs became dead letters; history only
	adopted   eventKind = "adopted"   // Jobs came into Epoch
	moved     eventKind = "moved"     // Jobs were given to the session To
	forgotten eventKind = "forgotten" // Jobs were erased
	entrusted eventKind = "entrusted" // the jobs that Request names go to Trustee
	sent      eventKind = "sent"      // Errand went out, if any; the home Request has notes of all
	damaged   eventKind = "damaged"   // the streams were found to have lost something
	expired   eventKind = "expired"   // what is older than Before was dropped
)

// event is one step in a session's ledger.
type event struct {
	Kind      eventKind  `json:"kind"`
	At        int64      `json:"at"` // Unix ms, as are all times here
	Jobs      []string   `json:"jobs,omitempty"`
	Published []int64    `json:"published,omitempty"` // when each of Jobs was; history only
	Detail    string     `json:"detail,omitempty"`    // history only
	Via       string     `json:"via,omitempty"`       // the command that asked; history only
	Delivery  string     `json:"delivery,omitempty"`
	Holder    string     `json:"holder,omitempty"`
	MaxChars  int        `json:"max_chars,omitempty"`
	Epoch     uint64     `json:"epoch,omitempty"`
	Key       epoch.Key  `json:"key,omitempty"`
	Request   string     `json:"request,omitempty"`
	To        string     `json:"to,omitempty"`
	Before    int64      `json:"before,omitempty"`
	Tenant    *tenant    `json:"tenant,omitempty"`
	Running   int        `json:"running,omitempty"`
	Trustee   *Assignee  `json:"trustee,omitempty"`
	Errand    *RemoteJob `json:"errand,omitempty"`
}

// tenant is the sidecar that holds a session.
type tenant struct {
	Instance string `json:"instance"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
}

// offer is a batch that has gone out and is not yet acknowledged. It outlives
// its epoch: the acknowledgement may be late, or its conversation may return.
type offer struct {
	ID       string   `json:"id"`
	Jobs     []string `json:"jobs"`
	Epoch    uint64   `json:"epoch"`
	Holder   string   `json:"holder,omitempty"`
	MaxChars int      `json:"max_chars,omitempty"`
	At       int64    `json:"at"`
	// Unlogged is the command that it was promised to, until the ledger has it.
	Unlogged string `json:"unlogged,omitempty"`

	fresh bool   // it was promised, and has not gone out
	turn  uint64 // the state's turn when it last went out
}

// transfer is a job's move to an epoch, or to another session.
type transfer struct {
	Epoch uint64 `json:"epoch,omitempty"`
	To    string `json:"to,omitempty"`
	At    int64  `json:"at"`
}

// state is the sum of a ledger.
type state struct {
	// Origin is the first tenant. It tells this ledger from one begun anew.
	Origin     string              `json:"origin"`
	Generation epoch.Generation    `json:"generation"`
	Advances   []string            `json:"advances,omitempty"` // the latest requests for a new epoch
	AdvancedAt int64               `json:"advanced_at,omitempty"`
	Tenant     *tenant             `json:"tenant,omitempty"`
	Running    int                 `json:"running,omitempty"` // jobs, when the last tenant left
	Consumed   marks               `json:"consumed"`          // job ids and delivery ids
	Offers     []*offer            `json:"offers,omitempty"`  // oldest first
	Transfers  map[string]transfer `json:"transfers"`
	Trusts     map[string]trust    `json:"trusts"`
	ErrandHome string              `json:"errand_home,omitempty"`
	DamagedAt  int64               `json:"damaged_at,omitempty"`

	offerOf map[string]*offer // by job id
	turn    uint64
}

// index prepares a state that is new, or was just decoded.
func (s *state) index() *state {
	if s.Consumed == nil {
		s.Consumed = marks{}
	}
	if s.Transfers == nil {
		s.Transfers = map[string]transfer{}
	}
	if s.Trusts == nil {
		s.Trusts = map[string]trust{}
	}
	maps.DeleteFunc(s.Consumed, func(_ string, ids *series) bool { return ids == nil })
	s.Offers = slices.DeleteFunc(s.Offers, func(o *offer) bool { return o == nil })
	s.offerOf = map[string]*offer{}
	for _, o := range s.Offers {
		for _, id := range o.Jobs {
			s.offerOf[id] = o
		}
	}
	return s
}

// apply is the only way in which a state changes.
func (s *state) apply(e event) {
	s.tick()
	switch e.Kind {
	case opened, left:
		s.Tenant, s.Running, s.Origin = e.Tenant, e.Running, cmp.Or(s.Origin, codec.OrZero(e.Tenant).Instance)
	case entrusted:
		s.Trusts[e.Request] = trust{codec.OrZero(e.Trustee), e.At}
	case sent:
		s.ErrandHome = e.Request
	case advanced:
		const remembered = 16
		s.Generation.Advance(e.Key)
		s.AdvancedAt = e.At
		s.Advances = append(s.Advances[max(0, len(s.Advances)+1-remembered):], e.Request)
	case damaged:
		s.DamagedAt = e.At
	case closed:
		s.Generation.Closed = true
	case offered:
		if o := s.offer(e.Delivery); o != nil {
			o.Unlogged = ""
			return
		}
		o := &offer{ID: e.Delivery, Jobs: slices.Clone(e.Jobs), Epoch: e.Epoch, Holder: e.Holder, MaxChars: e.MaxChars, At: e.At, turn: s.turn}
		s.Offers = append(s.Offers, o)
		for _, id := range o.Jobs {
			s.offerOf[id] = o
		}
	case reoffered:
		if o := s.offer(e.Delivery); o != nil {
			o.Holder = e.Holder
			o.At = e.At
			o.turn = s.turn
			o.fresh = false
		}
	case acked, forgotten, moved:
		s.Consumed.add(e.Delivery, e.At)
		for _, id := range e.Jobs {
			s.Consumed.add(id, e.At)
			s.transfer(id, e)
		}
	case adopted:
		for _, id := range e.Jobs {
			s.transfer(id, e)
		}
	case expired:
		maps.DeleteFunc(s.Consumed, func(_ string, ids *series) bool { return ids.Touched < e.Before })
		maps.DeleteFunc(s.Transfers, func(_ string, t transfer) bool { return t.At < e.Before })
		maps.DeleteFunc(s.Trusts, func(_ string, t trust) bool { return t.At < e.Before })
		s.Offers = slices.DeleteFunc(s.Offers, func(o *offer) bool { return o.At < e.Before })
		s.index()
	case buried:
	}
}

func (s *state) tick() uint64 {
	s.turn++
	return s.turn
}

// transfer takes a job out of its offer, and notes where e sends it, if anywhere.
func (s *state) transfer(id string, e event) {
	delete(s.Transfers, id)
	if e.Epoch != 0 || e.To != "" {
		s.Transfers[id] = transfer{Epoch: e.Epoch, To: e.To, At: e.At}
	}
	if o := s.offerOf[id]; o != nil {
		delete(s.offerOf, id)
		o.Jobs = slices.DeleteFunc(o.Jobs, func(member string) bool { return member == id })
		if len(o.Jobs) == 0 {
			s.Offers = slices.DeleteFunc(s.Offers, func(other *offer) bool { return other == o })
		}
	}
}

func (s *state) offer(deliveryID string) *offer {
	if i := slices.IndexFunc(s.Offers, func(o *offer) bool { return o.ID == deliveryID }); i >= 0 {
		return s.Offers[i]
	}
	return nil
}

func (s *state) consumed(jobID string) bool {
	return s.Consumed.has(jobID) && !fault.Disabled(fault.Deduplication)
}

// epochOf returns the epoch of a job that was tagged with the given one.
func (s *state) epochOf(jobID string, tagged uint64) uint64 {
	return max(tagged, s.Transfers[jobID].Epoch)
}

func (s *state) admits(jobID string, tagged uint64) bool {
	return s.Generation.Admits(s.epochOf(jobID, tagged)) || fault.Disabled(fault.EpochFence)
}
