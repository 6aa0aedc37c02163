package sidecar

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/store"
)

// Relations of a peer.
const (
	parent   = "parent"
	child    = "child"
	sibling  = "sibling"
	stranger = "other"
)

// ownJob returns the job whose session the caller is, or the zero Record.
func (s *Sidecar) ownJob(r *request) store.Record {
	if r.session == nil || r.session == s.root {
		return store.Record{}
	}
	rec, _ := s.runner.Get(r.owner)
	return rec
}

// family returns the caller's children, siblings and parent that have not ended.
// Jobs of other conversations are not among them.
func (s *Sidecar) family(r *request) (peers []codec.Peer) {
	own := s.ownJob(r)
	add := func(relation, owner string, belongs func(store.Record) bool) {
		var recs []store.Record
		for _, id := range s.runner.Active(owner) {
			if rec, err := s.runner.Get(id); err == nil && id != own.ID && belongs(rec) {
				recs = append(recs, rec)
			}
		}
		slices.SortFunc(recs, func(a, b store.Record) int { return cmp.Compare(a.Order, b.Order) })
		for _, rec := range recs {
			if rec.Moved || rec.Adopted != 0 && relation == child && !slices.Contains(r.epochs(), rec.Epoch) {
				rec.AgentID = "" // a name from another conversation
			}
			peers = append(peers, codec.Peer{Session: rec.ID, AgentID: codec.OrNil(rec.AgentID), Relation: relation, Live: rec.Status != codec.Queued})
		}
	}
	if add(child, r.owner, r.current); own.ID == "" {
		return peers
	}
	above := &request{session: s.served(own.Owner)}
	add(sibling, own.Owner, func(rec store.Record) bool {
		return rec.Epoch == own.Epoch || above.session != nil && above.current(rec) && above.current(own)
	})
	parentJob, _ := s.runner.Get(own.Owner) // if the parent is a job at all
	return append(peers, codec.Peer{Session: own.Owner, AgentID: codec.OrNil(parentJob.AgentID), Relation: parent, Live: above.session != nil})
}

// findPeer looks among the family first, and then among all sessions.
func (s *Sidecar) findPeer(ctx context.Context, r *request, name string, family []codec.Peer) (codec.Peer, error) {
	// A session's own name comes before an agent id, which its parent made up.
	for _, named := range []func(codec.Peer) bool{
		func(p codec.Peer) bool { return p.Relation == parent && s.ownJob(r).Starter == name },
		func(p codec.Peer) bool { return p.Session == name },
		func(p codec.Peer) bool { return codec.OrZero(p.AgentID) == name },
	} {
		if at := slices.IndexFunc(family, named); at >= 0 {
			return family[at], nil
		}
	}
	job, _ := s.resolve(ctx, r, name)
	if job.ID != "" && !job.Status.Ended() { // of an earlier conversation
		return codec.Peer{Session: job.ID, Relation: stranger}, nil
	}
	card, err := delivery.ReadCard(ctx, s.bus, name)
	switch {
	case err != nil:
	case job.ID == name || job.ID != "" && card.Epoch == 0:
		err = codec.NotFound.Errorf("%s has ended, so nobody would read the message", name)
	case card.Epoch == 0:
		err = codec.NotFound.Errorf("there is no session or agent %s; `jobcar hub peers` lists them", name)
	}
	return codec.Peer{Session: name, Relation: stranger}, err
}

func (s *Sidecar) hubPeers(ctx context.Context, r *request, p *codec.Paging) (*codec.PeerList, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	sessions, err := delivery.Sessions(ctx, s.bus, codec.Paging{Limit: math.MaxInt})
	if err != nil {
		return nil, err
	}
	peers := s.family(r)
	for _, card := range sessions.Sessions {
		if at := slices.IndexFunc(peers, func(p codec.Peer) bool { return p.Session == card.Session }); at >= 0 {
			peers[at].Live = peers[at].Live || card.Live && peers[at].Relation == parent
		} else if !card.Closed && card.Session != r.owner && !codec.IsJobID(card.Session) {
			peers = append(peers, codec.Peer{Session: card.Session, Relation: stranger, Live: card.Live})
		}
	}
	list := &codec.PeerList{}
	list.Peers, list.Page = codec.Cut(peers, *p)
	return list, nil
}
