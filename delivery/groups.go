package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// GroupProgress is a group, and how far it has got.
type GroupProgress struct {
	Group
	Status codec.GroupStatus
	// Decided says that the members which have not ended are to be cancelled.
	Decided bool
	// Current says that it belongs to the current conversation.
	Current bool
}

func (x *index) progressOf(g *groupState) GroupProgress {
	return GroupProgress{Group: g.Group, Status: g.Status, Decided: g.isDecided(), Current: x.Generation.Admits(g.Epoch)}
}

// StartGroup records a group. None of its jobs may start before that has succeeded.
//
// The session remembers at most maxGroups groups. It makes room by forgetting the oldest
// whose results have all been taken.
func (in *Inbox) StartGroup(ctx context.Context, g Group, maxGroups int) error {
	if len(marshal.Pack(g)) > in.cfg.Bus.MaxBody()/2 {
		return codec.ResourceExhausted.Errorf("the group goes to %d runners and pools, which is too many for the server's max_payload", len(g.Members))
	}
	return in.writer.commit(ctx, func() ([]event, error) { return in.index.startEvents(g, maxGroups) })
}

// CheckGroup returns the error that StartGroup would now, and records nothing.
func (in *Inbox) CheckGroup(g Group, maxGroups int) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	_, err := in.index.startEvents(g, maxGroups)
	return err
}

func (x *index) startEvents(g Group, maxGroups int) (events []event, err error) {
	excess := len(x.Groups) + 1 - maxGroups
	for _, old := range x.Groups {
		if x.isRepeatOf(g, old) || old.Name == g.Name && x.Generation.Admits(old.Epoch) {
			return nil, codec.InvalidArgument.Errorf("this conversation already has a group %s; choose another name", old.Name)
		}
		if len(events) < excess && old.Status.Done && x.pendingByGroup[old.ID] == 0 {
			events = append(events, event{Kind: eventGroupDropped, Request: old.ID})
		}
	}
	if len(events) < excess {
		return nil, codec.ResourceExhausted.Errorf("this session has %d groups that are running or have unconsumed results, which is the limit (max_groups)", maxGroups)
	}
	return append(events, event{Kind: eventGroupStarted, Group: &g}), nil
}

// RepeatedGroup returns the group that g, or an earlier copy of its request, has started.
func (in *Inbox) RepeatedGroup(g Group) (first Group, found bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, old := range in.index.Groups {
		if in.index.isRepeatOf(g, old) {
			return old.Group, true
		}
	}
	return Group{}, false
}

// isRepeatOf reports whether g comes from the request that old did. A request id holds
// within its conversation, and a call in any.
func (x *index) isRepeatOf(g Group, old *groupState) bool {
	return g.ID == old.ID || g.Call != "" && g.Call == old.Call || g.Request != "" && g.Request == old.Request && x.Generation.Admits(old.Epoch)
}

// FindGroups returns the groups that match, oldest first. Match runs under the inbox lock.
func (in *Inbox) FindGroups(match func(GroupProgress) bool) (found []GroupProgress) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, g := range in.index.Groups {
		if progress := in.index.progressOf(g); match(progress) {
			found = append(found, progress)
		}
	}
	return found
}

// WatchGroup returns a group's progress, and a channel that is closed when it may have
// become decided or done. A group that the session does not know counts as done.
func (in *Inbox) WatchGroup(groupID string) (GroupProgress, <-chan struct{}) {
	in.mu.Lock()
	defer in.mu.Unlock()
	progress := GroupProgress{Status: codec.GroupStatus{Done: true}}
	if g := in.index.groupByID[groupID]; g != nil {
		progress = in.index.progressOf(g)
	}
	return progress, in.waiters.groupChanged.wait()
}

// UnfinishedMembers returns the jobs of a group whose results have not arrived.
func (in *Inbox) UnfinishedMembers(groupID string) (jobIDs []string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	g := in.index.groupByID[groupID]
	if g == nil || g.Status.Done {
		return nil
	}
	for position, id := range g.MemberIDs() {
		if !g.hasEnded(position) {
			jobIDs = append(jobIDs, id)
		}
	}
	return jobIDs
}

// StopGroup records that a group is decided, whatever its condition.
func (in *Inbox) StopGroup(ctx context.Context, groupID string) error {
	return in.changeGroups(ctx, event{Kind: eventGroupStopped, Request: groupID})
}

// ExcuseMember counts a job as cancelled although no result of it will come, as when it
// has been given to another session.
func (in *Inbox) ExcuseMember(ctx context.Context, jobID string) error {
	return in.changeGroups(ctx, event{Kind: eventMemberEnded, Member: jobID, Status: codec.Cancelled})
}

func (in *Inbox) changeGroups(ctx context.Context, e event) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := in.writer.record(ctx, e)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters.wakeAll()
	return err
}

// TakeGroup offers the messages from a group's members and, once it is done, their results.
// While it waits, no other batch takes those. The batch is empty if there are none by the
// given time, or if the group is done and has none left. The status is the group's at the
// moment when the batch was chosen.
func (in *Inbox) TakeGroup(ctx context.Context, groupID, holder string, limit int, until time.Time) (batch *codec.Batch, status codec.GroupStatus, err error) {
	d := in.dispatcher
	in.mu.Lock()
	in.waiters.reserveGroup(groupID)
	since := d.index.clock
	in.mu.Unlock()
	defer func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.waiters.unreserveGroup(groupID)
	}()
	wants := func(p *pending) bool {
		g := d.index.groupAbout(p)
		return g != nil && g.ID == groupID && (d.isSentOrShared(p) || !d.waiters.isReserved(p))
	}
	req := request{holder: holder, via: codec.OpGroupWait.Name, maxItems: limit, group: groupID, wants: wants}
	var leased, unheld bool
	worthWaiting := func() bool {
		g := d.index.groupByID[groupID]
		if g == nil {
			return false
		}
		status = g.Status
		leased, unheld = d.strandedOffers(req, since)
		return !status.Done || leased
	}
	batch, err = d.offerInEpoch(ctx, req, until, worthWaiting)
	if err == nil && status.Done && (leased || unheld) {
		batch.More = true
	}
	return batch, status, err
}

// groupAbout returns the group of the job whose result or message p is, or nil.
func (x *index) groupAbout(p *pending) *groupState {
	if p.sender != nil {
		return x.groupOf(p.sender.From)
	}
	return x.groupOf(p.id)
}

// Announced returns how many of the pending results are the rest of a group that has been
// reported. A caller that asks for groups_once is not offered those.
func (in *Inbox) Announced() (count int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !slices.ContainsFunc(in.index.Groups, func(g *groupState) bool { return g.Announced }) {
		return 0
	}
	now := nowMS()
	for _, p := range in.index.pending {
		if g := in.index.groupHolding(p); g != nil && g.Announced && in.index.isDeliverable(p, now) && in.index.offerOf[p.id] == nil {
			count++
		}
	}
	return count
}
