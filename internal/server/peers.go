package server

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/subjects"
)

// The relations of a peer to the caller.
const (
	relationParent  = "parent"
	relationChild   = "child"
	relationSibling = "sibling"
	relationOther   = "other"
)

// peersAPI finds the sessions that a caller can send messages to.
type peersAPI struct {
	find     *finder
	bus      *bus.Bus
	sessions *session.Registry
	table    *jobtable.Table
	tracker  *remote.Tracker
}

func (a *peersAPI) list(ctx context.Context, r *request, p *codec.Paging) (*codec.PeerList, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	all, err := delivery.Sessions(ctx, a.bus, codec.Paging{Limit: math.MaxInt})
	if err != nil {
		return nil, err
	}
	peers := a.family(ctx, r)
	for _, other := range all.Sessions {
		at := slices.IndexFunc(peers, func(peer codec.Peer) bool { return peer.Session == other.Session })
		switch {
		case at >= 0 && peers[at].Relation == relationParent && other.Live:
			peers[at].Live = true
		case at < 0 && !other.Closed && other.Session != r.Owner && !ids.IsJob(other.Session):
			peers = append(peers, codec.Peer{Session: other.Session, Relation: relationOther, Live: other.Live})
		}
	}
	list := &codec.PeerList{}
	list.Peers, list.Page = protocol.Cut(peers, *p)
	return list, nil
}

// siblingsForRunner tells the runner of one of this sidecar's remote jobs about that job's siblings.
func (a *peersAPI) siblingsForRunner(ctx context.Context, r *request, p *codec.JobRef) (*codec.PeerList, error) {
	rec, _ := a.table.Get(p.JobID)
	rec = a.tracker.FindRunner(ctx, rec)
	if !rec.Remote || rec.Runner != r.Owner {
		return nil, job.NotFound(p.JobID)
	}
	return &codec.PeerList{Peers: a.knownSiblings(rec)}, nil
}

// activeJobs returns owner's jobs that have not ended, oldest first.
func (a *peersAPI) activeJobs(owner string) []job.Record {
	var recs []job.Record
	for _, id := range a.table.Active(owner) {
		if rec, err := a.table.Get(id); err == nil {
			recs = append(recs, rec)
		}
	}
	slices.SortFunc(recs, func(x, y job.Record) int { return cmp.Compare(x.Order, y.Order) })
	return recs
}

func peerOf(rec job.Record, relation string) codec.Peer {
	peer := codec.Peer{Session: rec.ID, Relation: relation, Live: rec.Status != codec.Queued, Runner: rec.Runner}
	if !rec.Moved { // else its agent id is a name from another conversation
		peer.AgentID = protocol.OrNil(rec.AgentID)
	}
	return peer
}

// family returns the caller's children, siblings and parent that have not ended. Jobs of
// other conversations are not among them.
func (a *peersAPI) family(ctx context.Context, r *request) []codec.Peer {
	var peers []codec.Peer
	for _, rec := range a.activeJobs(r.Owner) {
		if !r.IsCurrent(rec) {
			continue
		}
		child := peerOf(rec, relationChild)
		if rec.Adopted != 0 && !slices.Contains(r.Epochs(), rec.Epoch) { // it was named in another conversation
			child.AgentID = nil
		}
		peers = append(peers, child)
	}
	own := r.OwnJob(a.table)
	if own.ID == "" {
		return peers
	}
	parent := a.sessions.Address(own.Owner)
	peers = append(peers, a.knownSiblings(own)...)
	if host := subjects.Host(parent); host != a.sessions.Name() {
		peers = append(peers, a.siblingsElsewhere(ctx, host, own.ID)...)
	}
	parentJob, _ := a.table.Get(own.Owner) // if the parent is a job here at all
	return append(peers, codec.Peer{
		Session:  subjects.Name(parent),
		Runner:   subjects.Host(parent),
		AgentID:  protocol.OrNil(parentJob.AgentID),
		Relation: relationParent,
		Live:     a.sessions.Get(own.Owner) != nil,
	})
}

// knownSiblings returns those of a job's siblings that this sidecar has records of.
func (a *peersAPI) knownSiblings(of job.Record) []codec.Peer {
	parent := a.sessions.Get(of.Owner)
	isCurrent := func(rec job.Record) bool { return parent != nil && parent.Requester().IsCurrent(rec) }
	var peers []codec.Peer
	for _, rec := range a.activeJobs(of.Owner) {
		if rec.ID != of.ID && (rec.Epoch == of.Epoch || (isCurrent(rec) && isCurrent(of))) {
			peers = append(peers, peerOf(rec, relationSibling))
		}
	}
	return peers
}

// siblingsElsewhere asks the parent's sidecar for a job's siblings on other runners. If
// that is away, there are none.
func (a *peersAPI) siblingsElsewhere(ctx context.Context, host, jobID string) []codec.Peer {
	listed, _ := remote.Ask(ctx, a.tracker, host, a.sessions.Name(), protocol.OpSiblings, codec.JobRef{JobID: jobID})
	var peers []codec.Peer
	for _, peer := range codec.OrZero(listed).Peers {
		wellFormed := ids.IsJob(peer.Session) && (peer.Runner == "" || subjects.CheckName(peer.Runner) == nil)
		if wellFormed && peer.Runner != a.sessions.Name() {
			peer.Relation = relationSibling
			peers = append(peers, peer)
		}
	}
	return peers
}

// byName looks for a peer among the caller's family first, and then among all sessions.
func (a *peersAPI) byName(ctx context.Context, r *request, name string) (codec.Peer, error) {
	family := a.family(ctx, r)
	for _, matches := range []func(codec.Peer) bool{
		// A job that has moved still calls its parent by the name in $JOBCAR_PARENT.
		func(p codec.Peer) bool {
			return p.Relation == relationParent && subjects.Name(r.OwnJob(a.table).Starter) == name
		},
		// A session's own name comes before an agent id, which its parent made up.
		func(p codec.Peer) bool { return p.Session == name },
		func(p codec.Peer) bool { return codec.OrZero(p.AgentID) == name },
	} {
		if at := slices.IndexFunc(family, matches); at >= 0 {
			return family[at], nil
		}
	}
	rec, _ := a.find.item(ctx, r, name)
	if rec.ID != "" && !rec.Ended() { // a job of an earlier conversation
		return codec.Peer{Session: rec.ID, Relation: relationOther, Runner: rec.Runner}, nil
	}
	address, err := delivery.Locate(ctx, a.bus, name)
	if err != nil {
		return codec.Peer{}, err
	}
	info, err := delivery.ReadSessionInfo(ctx, a.bus, address)
	switch {
	case err != nil:
		return codec.Peer{}, err
	case rec.ID == name || (rec.ID != "" && info.Epoch == 0):
		return codec.Peer{}, codec.NotFound.Errorf("%s has ended, so nobody would read the message", name)
	case info.Epoch == 0:
		return codec.Peer{}, codec.NotFound.Errorf("there is no session or agent %s; `jobcar hub peers` lists them", name)
	}
	return codec.Peer{Session: name, Relation: relationOther, Runner: subjects.Host(address)}, nil
}
