package sidecar

import (
	"cmp"
	"context"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
	"github.com/jobcar/jobcar/subjects"
)

func (s *Sidecar) hubSend(ctx context.Context, r *request, p *codec.HubSendParams) (*codec.HubSendReply, error) {
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	if limit := s.cfg.Settings.MaxMessage; len(p.Message) > int(limit) {
		return nil, overLimit("the message", len(p.Message), limit, "max_message")
	}
	// The sender is the session that the request came from, never a parameter.
	sender := codec.Sender{From: r.owner, Epoch: r.session.inbox.Epoch(), AgentID: protocol.OrNil(s.ownJob(r).AgentID), ReplyTo: protocol.OrNil(p.ReplyTo)}
	// Every copy is addressed before any is sent, so that a refusal sends none.
	copies, err := s.copies(ctx, r, p, &sender)
	if err != nil {
		return nil, err
	}
	reply := &codec.HubSendReply{Message: codec.Message{Sender: sender, Text: p.Message}, Recipients: []codec.Recipient{}}
	for _, rec := range copies {
		if p.Await { // from before the reply can exist, or a follower could be given it
			defer r.session.inbox.ReserveReplies(rec.ID)()
		}
		if rec, err = s.runner.Send(ctx, rec, p.Message); err != nil {
			return nil, err
		}
		reply.ID, reply.Recipients = cmp.Or(reply.ID, rec.ID), append(reply.Recipients, codec.Recipient{Session: subjects.Name(rec.Owner), ID: rec.ID})
	}
	for _, rec := range copies {
		s.flush(ctx, rec.Owner)
	}
	if !p.Await || len(copies) == 0 {
		return reply, nil
	}
	return reply, s.awaitReply(ctx, r.session, p.Holder, reply, deadline)
}

// awaitReply adds to sent the first reply, or why there is none.
func (s *Sidecar) awaitReply(ctx context.Context, sender *session, holder string, sent *codec.HubSendReply, deadline time.Time) error {
	ids := map[string]bool{}
	for _, to := range sent.Recipients {
		ids[to.ID] = true
	}
	listening, stop := context.WithCancel(ctx)
	defer stop()
	s.calls.run(func() {
		for _, to := range sent.Recipients {
			if _, unknown := s.runner.Get(to.Session); unknown != nil {
				return // not a job whose end would be heard of here
			}
			s.awaitEnd(listening, to.Session, forever)
		}
		stop()
	})
	batch, err := sender.inbox.Reply(listening, holder, ids, deadline)
	ended := err != nil && listening.Err() != nil && ctx.Err() == nil
	if ended { // what a job sends is published before its result
		s.flush(ctx, sender.name)
		batch, err = sender.inbox.Reply(ctx, holder, ids, time.Now())
	}
	if err != nil {
		return err
	} else if batch.Empty() {
		sent.Unanswered = ended
		sent.TimedOut = !ended
	} else {
		sent.Reply = &batch.Messages[0]
		sent.DeliveryID = batch.DeliveryID
	}
	return nil
}

// copies returns a record for each recipient of a message.
func (s *Sidecar) copies(ctx context.Context, r *request, p *codec.HubSendParams, sender *codec.Sender) (copies []store.Record, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	keys := func(to string) (keys []string) {
		for _, key := range requestKeys(r.owner, sender.Epoch, p.RequestID, p.Holder) {
			keys = append(keys, "message/"+to+"/"+key)
		}
		return keys
	}
	// A repeat must work even if its recipient has read the first and ended.
	if known, repeat, err := s.runner.ByKey(keys(p.To)); repeat || err != nil {
		return []store.Record{known}, err
	}
	peers := s.family(ctx, r)
	if p.To != codec.Everyone {
		peer, err := s.findPeer(ctx, r, p.To, peers)
		peers = []codec.Peer{peer}
		if err != nil {
			return nil, err
		}
	}
	for _, peer := range peers {
		rec := store.Record{Sender: sender, Keys: keys(p.To)}
		if p.To == codec.Everyone {
			rec.Keys = keys(peer.Session)
		}
		if known, repeat, _ := s.runner.ByKey(rec.Keys); repeat {
			copies = append(copies, known)
			continue
		}
		if job, unknown := s.runner.Get(peer.Session); unknown == nil && peer.Runner == "" {
			peer.Runner = s.findTaker(ctx, job).Runner
		}
		if rec.Owner, err = s.ownerOf(peer); err == nil {
			rec.Epoch, err = s.epochFor(ctx, r, rec.Owner, p.ReplyTo)
		}
		if p.To == codec.Everyone && codec.NotFound.Is(err) {
			continue // it has just ended, or not begun
		} else if err == nil {
			err = s.checkUnread(ctx, rec.Owner)
		}
		if err != nil {
			return nil, err
		}
		rec.ID = s.newID(ids.MessagePrefix, rec.Owner, &codec.StartParams{})
		copies = append(copies, rec)
	}
	return copies, nil
}

// epochFor returns the conversation of a peer that a message is meant for: the
// one that the sender descends from, or that asked, and otherwise its current one.
func (s *Sidecar) epochFor(ctx context.Context, r *request, peer, replyTo string) (uint64, error) {
	if job, err := s.runner.Get(peer); err == nil && !job.Remote {
		if _, err := s.host(peer); err != nil {
			return 0, err
		}
	}
	for job := s.ownJob(r); job.ID != ""; job, _ = s.runner.Get(job.Owner) {
		if job.Owner == peer {
			return job.LatestEpoch(), nil
		}
	}
	if asked, err := s.runner.Get(replyTo); err == nil && asked.Owner == r.owner && codec.OrZero(asked.Sender).From == subjects.Name(peer) {
		return asked.Sender.Epoch, nil
	}
	return s.epochOf(ctx, peer)
}

// checkUnread refuses a message for a session that has too many. Counting another
// sidecar's inbox is slow, so that waits until the room last seen in it is used up.
func (s *Sidecar) checkUnread(ctx context.Context, to string) error {
	s.mu.Lock()
	hasRoom := unreadRoom(s.unreadRoom).take(to)
	s.mu.Unlock()
	if hasRoom {
		return nil
	}
	s.flush(ctx, to)
	unread, err := s.unread(ctx, to)
	room := s.cfg.Settings.MaxUnread - unread - s.outbox.Unpublished(to)
	if err == nil && room <= 0 {
		return codec.ResourceExhausted.Errorf("%s has %d unread messages, which is the limit (max_unread)", to, unread)
	}
	if err == nil && s.served(to) == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		unreadRoom(s.unreadRoom).set(to, room-1)
	}
	return err
}

func (s *Sidecar) unread(ctx context.Context, name string) (int, error) {
	if open := s.served(name); open != nil {
		_, messages := open.inbox.Pending()
		return messages, nil
	}
	live, err := delivery.PingSession(ctx, s.bus, s.address(name), delivery.Ping{Count: true})
	if live != nil || err != nil {
		return codec.OrZero(live).Unread, err
	} else if !s.bus.Permissions.Operator() { // all that these credentials can know
		return s.outbox.Unconfirmed(name), nil
	}
	described, err := delivery.Describe(ctx, s.bus, s.address(name))
	return described.Messages, err
}
