package delivery

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/subjects"
)

// This file says which results are pending, and what each is waiting for. An Inbox answers from
// its index. Without one, an index is built from the streams.

// Waiting returns what a pending result is waiting for, or nil if it is not pending.
func (in *Inbox) Waiting(jobID string) *codec.Waiting {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.waitingOf(jobID, in.holders.isPresent)
}

// PendingList names what the current conversation has not consumed.
func (in *Inbox) PendingList() protocol.PendingList {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.index.pendingList()
}

// ReadWaiting is Inbox.Waiting for the session at any address. It only reads the streams, and so
// takes the holder of each batch to be there, unless the session has no sidecar.
func ReadWaiting(ctx context.Context, b *bus.Bus, address, jobID string) (*codec.Waiting, error) {
	x, err := readIndex(ctx, b, address)
	if err != nil || x.pending[jobID] == nil {
		return nil, err
	}
	live, err := bus.Answers(ctx, b.Conn, subjects.Presence(address))
	waiting := x.waitingOf(jobID, func(string) bool { return live })
	if waiting != nil && !live {
		waiting.Detail += fmt.Sprintf(". No sidecar serves %s now", subjects.Name(address))
	}
	return waiting, err
}

// ReadPendingList is Inbox.PendingList for the session at any address. It only reads the streams.
func ReadPendingList(ctx context.Context, b *bus.Bus, address string) (protocol.PendingList, error) {
	x, err := readIndex(ctx, b, address)
	if err != nil {
		return protocol.PendingList{}, err
	}
	return x.pendingList(), nil
}

// readIndex builds an index that is only for looking at. It does not check who sent each result.
func readIndex(ctx context.Context, b *bus.Bus, address string) (*index, error) {
	s, err := (&ledger{bus: b, owner: address}).load(ctx)
	if err != nil {
		return nil, err
	}
	if s.Generation.Number == 0 { // as it will be when first opened
		s.Generation.Advance("")
	}
	x := newIndex(s)
	return x, b.Scan(ctx, subjects.ResultStream, subjects.Results(address), 0, func(stored *bus.Stored) error {
		m, _ := decodeResultMessage(stored) // an unreadable one would not be delivered either
		for _, result := range codec.OrZero(m).Results {
			p := newPending(&result, m.Epoch, stored.Ref, stored.Time, stored.Expiry())
			p.body = nil
			x.add(p)
			x.countMember(p.id, p.status, p.publishedAt)
		}
		for _, e := range codec.OrZero(m).Offers {
			x.installInlineOffer(e, false)
		}
		return nil
	})
}

// labelOf returns the few words that name an item in a list.
func labelOf(result *codec.Result) string {
	const maxLabel = 70
	label := result.Label
	switch {
	case result.Sender != nil:
		label = "message from " + result.Sender.From
	case result.Event != nil:
		label = string(result.Event.Kind) + " of " + label
	case result.AgentID != nil:
		label = "[" + *result.AgentID + "] " + label
	}
	return strings.Clone(screen.Head(label, maxLabel)) // so that it does not keep a long description in memory
}

func (x *index) pendingList() (list protocol.PendingList) {
	now := nowMS()
	for _, p := range x.order {
		if len(list.Items) == protocol.MaxPendingListed {
			break
		}
		if x.isDeliverable(p, now) {
			list.Items = append(list.Items, protocol.PendingItem{
				ID: p.id, Label: p.label, Runner: p.runner, Status: p.status, Cause: p.end.Cause, ExitCode: p.end.ExitCode, FinishedAt: p.finishedAt,
			})
		}
	}
	return list
}

func (x *index) waitingOf(jobID string, isPresent func(holder string) bool) *codec.Waiting {
	now := nowMS()
	p := x.pending[jobID]
	if p == nil || !x.isDeliverable(p, now) {
		return nil
	}
	if o := x.offerOf[jobID]; o != nil && !o.unsent {
		return codec.ForAck.Because("it is in %s", o.describe(isPresent))
	}
	if g := x.groupHolding(p); g != nil && !g.Status.Done {
		condition := "until " + string(g.Until)
		if g.isDecided() {
			condition = "the rest are being cancelled"
		}
		return codec.ForGroup.Because("it is held until group %s is done (%s): %d of its %d jobs have yet to end", g.Name, condition, g.Status.Unfinished(), g.Status.Total)
	}
	isAhead := func(o *offer) bool { return !o.unsent && len(x.members(o, now)) > 0 }
	if i := slices.IndexFunc(x.Offers, isAhead); i >= 0 {
		return codec.ForBatch.Because("it is behind %s", x.Offers[i].describe(isPresent))
	}
	ahead := 0
	for _, other := range x.order[:slices.Index(x.order, p)] {
		if x.isDeliverable(other, now) && !x.isHeld(other, request{}) {
			ahead++
		}
	}
	return codec.ForCaller.Because("it is in the inbox, and nobody has asked for it (others ahead of it: %d); `jobcar inbox` takes it", ahead)
}

// describe says who has an unacknowledged batch, and what ends that.
func (o *offer) describe(isPresent func(holder string) bool) string {
	age := time.Since(time.UnixMilli(o.At)).Round(time.Second)
	text := fmt.Sprintf("the batch %s, which was offered %s ago and has not been acknowledged", o.ID, age)
	switch {
	case o.Holder == "":
		return fmt.Sprintf("%s; each `jobcar inbox` gets that batch again until `jobcar ack %s`", text, o.ID)
	case isPresent(o.Holder):
		return fmt.Sprintf("%s; %s holds it", text, holderName(o.Holder))
	}
	return fmt.Sprintf("%s; %s held it and has gone, so the next `jobcar inbox` gets it", text, holderName(o.Holder))
}

// holderName names a holder. One of jobcar's own begins with its pid. The rest of it is left
// out, since whoever knows that can act as the holder.
func holderName(holder string) string {
	text, _, _ := strings.Cut(holder, ".")
	if _, err := strconv.Atoi(text); err == nil {
		return "process " + text
	}
	return fmt.Sprintf("the caller %.24q", holder)
}

// FindJob returns the address of the session whose ledger or results mention a job, or "". It
// also returns the ledger's entry for the job, if there is one. The owner may be subjects.Any.
func FindJob(ctx context.Context, b *bus.Bus, owner, jobID string) (address string, entry *RemoteJob, err error) {
	err = b.Scan(ctx, subjects.LedgerStream, subjects.Ledger(owner), 0, func(m *bus.Stored) error {
		var r record
		if !bytes.Contains(m.Data, []byte(jobID)) || marshal.Unpack(m.Data, &r) != nil {
			return nil //nolint:nilerr // History reports a record that cannot be read
		}
		for _, e := range r.Events {
			if e.RemoteJob != nil && e.RemoteJob.ID == jobID {
				address = subjects.SessionOf(m.Subject)
				entry = e.RemoteJob
			}
		}
		return nil
	})
	if err != nil {
		return "", nil, err
	}
	err = scanCopies(ctx, b, owner, jobID, func(_ *bus.Stored, m *resultMessage) error {
		address = m.ownerAddress
		return nil
	})
	return address, entry, err
}

// Waiting returns what keeps a result from being published, or nil if it is not waiting for that.
func (o *Outbox) Waiting(owner, jobID string) *codec.Waiting {
	o.mu.Lock()
	defer o.mu.Unlock()
	shipping := o.shipments[jobID]
	q := o.queues[owner]
	isQueued := q != nil && slices.ContainsFunc(q.items, func(item Item) bool { return item.JobID == jobID })
	const ended = "it has ended, and its result is on the disk of %s: %v"
	full := o.cfg.Bus.Full()
	switch {
	case shipping == nil && !isQueued:
		return nil
	case !o.cfg.Bus.Conn.IsConnected():
		return codec.ForServer.Because(ended, o.cfg.Runner, "that is not connected to the NATS server")
	case shipping != nil && shipping.failure != nil:
		return codec.ForServer.Because(ended, o.cfg.Runner, shipping.failure)
	case shipping != nil:
		return codec.ForShipping.Because("it has ended, and %s is storing its files on the NATS server", o.cfg.Runner)
	case full != nil:
		return codec.ForServer.Because(ended, o.cfg.Runner, full)
	case q.refusal != nil:
		return codec.ForServer.Because(ended, o.cfg.Runner, q.refusal)
	}
	return codec.ForServer.Because(ended, o.cfg.Runner, o.cfg.Bus.Unavailable("publish it yet"))
}
