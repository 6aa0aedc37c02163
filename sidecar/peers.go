package sidecar

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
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

// jobsOf returns those of owner's jobs that have not ended and that belong, oldest first.
func (s *Sidecar) jobsOf(owner string, belongs func(store.Record) bool) (recs []store.Record) {
	for _, id := range s.runner.Active(owner) {
		if rec, err := s.runner.Get(id); err == nil && belongs(rec) {
			recs = append(recs, rec)
		}
	}
	slices.SortFunc(recs, func(a, b store.Record) int { return cmp.Compare(a.Order, b.Order) })
	return recs
}

func peerOf(rec store.Record, relation string) codec.Peer {
	if rec.Moved {
		rec.AgentID = "" // a name from another conversation
	}
	return codec.Peer{Session: rec.ID, AgentID: protocol.OrNil(rec.AgentID), Relation: relation, Live: rec.Status != codec.Queued, Runner: rec.Runner}
}

// family returns the caller's children, siblings and parent that have not ended.
// Jobs of other conversations are not among them.
func (s *Sidecar) family(ctx context.Context, r *request) (peers []codec.Peer) {
	for _, rec := range s.jobsOf(r.owner, r.current) {
		rec.Moved = rec.Moved || rec.Adopted != 0 && !slices.Contains(r.epochs(), rec.Epoch)
		peers = append(peers, peerOf(rec, child))
	}
	own := s.ownJob(r)
	if own.ID == "" {
		return peers
	}
	peers = append(peers, s.siblings(own)...)
	above := s.address(own.Owner)
	if host := subjects.Host(above); host != s.cfg.Session {
		// If the parent is away, only the siblings on this runner are known.
		listed, _ := ask(ctx, s, host, s.cfg.Session, protocol.OpSiblings, codec.JobRef{JobID: own.ID})
		for _, peer := range codec.OrZero(listed).Peers {
			if peer.Runner != s.cfg.Session && ids.IsJob(peer.Session) && (peer.Runner == "" || subjects.CheckName(peer.Runner) == nil) {
				peer.Relation, peers = sibling, append(peers, peer)
			}
		}
	}
	parentJob, _ := s.runner.Get(own.Owner) // if the parent is a job here at all
	return append(peers, codec.Peer{
		Session: subjects.Name(above), Runner: subjects.Host(above), AgentID: protocol.OrNil(parentJob.AgentID), Relation: parent, Live: s.served(own.Owner) != nil,
	})
}

// siblings returns those of a job that this sidecar knows of.
func (s *Sidecar) siblings(of store.Record) (peers []codec.Peer) {
	above := &request{session: s.served(of.Owner)}
	for _, rec := range s.jobsOf(of.Owner, func(rec store.Record) bool {
		return rec.ID != of.ID && (rec.Epoch == of.Epoch || above.session != nil && above.current(rec) && above.current(of))
	}) {
		peers = append(peers, peerOf(rec, sibling))
	}
	return peers
}

// siblingsOf answers the runner of one of this sidecar's jobs.
func (s *Sidecar) siblingsOf(ctx context.Context, r *request, p *codec.JobRef) (*codec.PeerList, error) {
	rec, _ := s.runner.Get(p.JobID)
	if rec = s.findTaker(ctx, rec); !rec.Remote || rec.Runner != r.owner {
		return nil, store.NoSuchJob(p.JobID)
	}
	return &codec.PeerList{Peers: s.siblings(rec)}, nil
}

// ownerOf returns a peer as the owner of a message.
func (s *Sidecar) ownerOf(peer codec.Peer) (string, error) {
	switch {
	case !ids.IsJob(peer.Session):
		return peer.Session, nil
	case peer.Runner == "":
		return "", codec.NotFound.Errorf("%s is still in its pool; it can be sent a message once it runs", peer.Session)
	}
	return s.ownerAt(subjects.Address(peer.Session, peer.Runner)), nil
}

// findPeer looks among the family first, and then among all sessions.
func (s *Sidecar) findPeer(ctx context.Context, r *request, name string, family []codec.Peer) (codec.Peer, error) {
	// A session's own name comes before an agent id, which its parent made up.
	for _, named := range []func(codec.Peer) bool{
		func(p codec.Peer) bool { return p.Relation == parent && subjects.Name(s.ownJob(r).Starter) == name },
		func(p codec.Peer) bool { return p.Session == name },
		func(p codec.Peer) bool { return codec.OrZero(p.AgentID) == name },
	} {
		if at := slices.IndexFunc(family, named); at >= 0 {
			return family[at], nil
		}
	}
	job, _ := s.resolve(ctx, r, name)
	if job.ID != "" && !job.Status.Ended() { // of an earlier conversation
		return codec.Peer{Session: job.ID, Relation: stranger, Runner: job.Runner}, nil
	}
	address, err := delivery.Locate(ctx, s.bus, name)
	if err != nil {
		return codec.Peer{}, err
	}
	card, err := delivery.ReadSessionInfo(ctx, s.bus, address)
	switch {
	case err != nil:
	case job.ID == name || job.ID != "" && card.Epoch == 0:
		err = codec.NotFound.Errorf("%s has ended, so nobody would read the message", name)
	case card.Epoch == 0:
		err = codec.NotFound.Errorf("there is no session or agent %s; `jobcar hub peers` lists them", name)
	}
	return codec.Peer{Session: name, Relation: stranger, Runner: subjects.Host(address)}, err
}

func (s *Sidecar) hubPeers(ctx context.Context, r *request, p *codec.Paging) (*codec.PeerList, error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	sessions, err := delivery.Sessions(ctx, s.bus, codec.Paging{Limit: math.MaxInt})
	if err != nil {
		return nil, err
	}
	peers := s.family(ctx, r)
	for _, card := range sessions.Sessions {
		if at := slices.IndexFunc(peers, func(p codec.Peer) bool { return p.Session == card.Session }); at >= 0 {
			peers[at].Live = peers[at].Live || card.Live && peers[at].Relation == parent
		} else if !card.Closed && card.Session != r.owner && !ids.IsJob(card.Session) {
			peers = append(peers, codec.Peer{Session: card.Session, Relation: stranger, Live: card.Live})
		}
	}
	list := &codec.PeerList{}
	list.Peers, list.Page = protocol.Cut(peers, *p)
	return list, nil
}
