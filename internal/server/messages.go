package server

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/background"
	"github.com/jobcar/jobcar/internal/control"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/remote"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// messagesAPI sends messages between sessions. Each copy is a record that its recipient
// owns, so it is published, kept and expired as a result is.
type messagesAPI struct {
	peers    *peersAPI
	unread   *unreadLimit
	settings *settings.Settings
	sessions *session.Registry
	manager  *session.Manager
	table    *jobtable.Table
	tracker  *remote.Tracker
	disk     *retention.Disk
	tasks    *background.Group
}

func (a *messagesAPI) send(ctx context.Context, r *request, p *codec.HubSendParams) (*codec.HubSendReply, error) {
	deadline := time.Now().Add(protocol.Millis(*p.TimeoutMS))
	if limit := a.settings.MaxMessage; len(p.Message) > int(limit) {
		return nil, control.OverLimit("the message", len(p.Message), limit, "max_message")
	}
	// The sender is the session that the request came from, never a parameter.
	sender := codec.Sender{
		From:    r.Owner,
		Epoch:   r.Session.Inbox.Epoch(),
		AgentID: protocol.OrNil(r.OwnJob(a.table).AgentID),
		ReplyTo: protocol.OrNil(p.ReplyTo),
	}
	// Every copy is addressed before any is sent, so that a refusal sends none.
	copies, err := a.addressCopies(ctx, r, p, &sender)
	if err != nil {
		return nil, err
	}
	reply := &codec.HubSendReply{Message: codec.Message{Sender: sender, Text: p.Message}, Recipients: []codec.Recipient{}}
	for _, rec := range copies {
		if p.Await { // reserved before a reply can exist, or a caller that follows the inbox could get it
			release := r.Session.Inbox.ReserveReplies(rec.ID)
			defer release()
		}
		stored, err := a.store(ctx, rec, p.Message)
		if err != nil {
			return nil, err
		}
		reply.ID = cmp.Or(reply.ID, stored.ID)
		reply.Recipients = append(reply.Recipients, codec.Recipient{Session: subjects.Name(stored.Owner), ID: stored.ID})
	}
	for _, rec := range copies {
		a.table.AwaitPublished(ctx, rec.Owner)
	}
	if !p.Await || len(copies) == 0 {
		return reply, nil
	}
	return reply, a.awaitReply(ctx, r.Session, p.Holder, reply, deadline)
}

// store makes a message durable, and has it published. A repeat returns the first record.
func (a *messagesAPI) store(ctx context.Context, rec job.Record, text string) (job.Record, error) {
	if err := a.disk.Check(ctx); err != nil {
		return rec, fmt.Errorf("cannot record the message: %w", err)
	}
	a.disk.AddJob(int64(2 * len(text)))
	return a.table.InsertEnded(rec, text)
}

// awaitReply adds to sent the first reply, or why there is none.
func (a *messagesAPI) awaitReply(ctx context.Context, sender *session.Session, holder string, sent *codec.HubSendReply, deadline time.Time) error {
	messageIDs := map[string]bool{}
	for _, to := range sent.Recipients {
		messageIDs[to.ID] = true
	}
	// The wait ends early if every recipient is a job, and all have ended.
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	a.tasks.Go(func() {
		for _, to := range sent.Recipients {
			if _, err := a.table.Get(to.Session); err != nil {
				return
			}
			a.table.AwaitEnd(waiting, to.Session, job.Forever)
		}
		stop()
	})
	batch, err := sender.Inbox.Reply(waiting, holder, messageIDs, deadline)
	allEnded := err != nil && waiting.Err() != nil && ctx.Err() == nil
	if allEnded { // what a job sends is published before its result, so one more look is enough
		a.table.AwaitPublished(ctx, sender.Name)
		batch, err = sender.Inbox.Reply(ctx, holder, messageIDs, time.Now())
	}
	switch {
	case err != nil:
		return err
	case batch.Empty():
		sent.Unanswered = allEnded
		sent.TimedOut = !allEnded
	default:
		sent.Reply = &batch.Messages[0]
		sent.DeliveryID = batch.DeliveryID
	}
	return nil
}

// addressCopies returns a record for each recipient of a message.
func (a *messagesAPI) addressCopies(ctx context.Context, r *request, p *codec.HubSendParams, sender *codec.Sender) ([]job.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, session.ReadTimeout)
	defer cancel()
	keysFor := func(to string) (keys []string) {
		for _, key := range job.RequestKeys(r.Owner, sender.Epoch, p.RequestID, p.Holder) {
			keys = append(keys, "message/"+to+"/"+key)
		}
		return keys
	}
	// A repeat must work even if its recipient has read the first copy and ended.
	if known, repeat, err := a.table.ByKey(keysFor(p.To)); repeat || err != nil {
		return []job.Record{known}, err
	}
	if p.To != codec.Everyone {
		peer, err := a.peers.byName(ctx, r, p.To)
		if err != nil {
			return nil, err
		}
		rec, err := a.addressCopy(ctx, r, peer, sender, keysFor(p.To))
		return []job.Record{rec}, err
	}
	var copies []job.Record
	for _, peer := range a.peers.family(ctx, r) {
		rec, err := a.addressCopy(ctx, r, peer, sender, keysFor(peer.Session))
		if codec.NotFound.Is(err) || codec.PermissionDenied.Is(err) { // it has just ended, has not begun, or is another's coding agent
			continue
		}
		if err != nil {
			return nil, err
		}
		copies = append(copies, rec)
	}
	return copies, nil
}

func (a *messagesAPI) addressCopy(ctx context.Context, r *request, to codec.Peer, sender *codec.Sender, keys []string) (rec job.Record, err error) {
	if known, repeat, _ := a.table.ByKey(keys); repeat {
		return known, nil
	}
	rec = job.NewMessage(sender, a.sessions.Name())
	rec.Keys = keys
	rec.Attempt = r.OwnJob(a.table).Attempt // its recipient checks the claim on that attempt
	if rec.Owner, err = a.ownerFor(ctx, to); err != nil {
		return rec, err
	}
	if err := a.checkMayInstruct(ctx, r, rec.Owner); err != nil {
		return rec, err
	}
	if rec.Epoch, err = a.epochFor(ctx, r, rec.Owner, codec.OrZero(sender.ReplyTo)); err != nil {
		return rec, err
	}
	if err := a.unread.check(ctx, rec.Owner); err != nil {
		return rec, err
	}
	rec.ID = a.sessions.NewID(ids.MessagePrefix, rec.Owner, delivery.Assignee{})
	return rec, nil
}

// ownerFor returns a peer's name as the owner of a record.
func (a *messagesAPI) ownerFor(ctx context.Context, peer codec.Peer) (string, error) {
	if !ids.IsJob(peer.Session) {
		return peer.Session, nil
	}
	if rec, err := a.table.Get(peer.Session); err == nil && peer.Runner == "" {
		peer.Runner = a.tracker.FindRunner(ctx, rec).Runner
	}
	if peer.Runner == "" {
		return "", codec.NotFound.Errorf("%s is still in its pool; it can be sent a message once it runs", peer.Session)
	}
	return a.sessions.OwnerAt(subjects.Address(peer.Session, peer.Runner)), nil
}

// epochFor returns the recipient's conversation that a message is meant for: the one that
// the sender descends from, or the one that asked, or else its current one.
func (a *messagesAPI) epochFor(ctx context.Context, r *request, recipient, replyTo string) (uint64, error) {
	if rec, err := a.table.Get(recipient); err == nil && !rec.Remote {
		if _, err := a.manager.Open(recipient); err != nil {
			return 0, err
		}
	}
	for ancestor := r.OwnJob(a.table); ancestor.ID != ""; ancestor, _ = a.table.Get(ancestor.Owner) {
		if ancestor.Owner == recipient {
			return ancestor.LatestEpoch(), nil
		}
	}
	question, err := a.table.Get(replyTo)
	if err == nil && question.Owner == r.Owner && codec.OrZero(question.Sender).From == subjects.Name(recipient) {
		return question.Sender.Epoch, nil
	}
	return a.sessions.Epoch(ctx, recipient)
}
