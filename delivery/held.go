package delivery

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
)

// Held results
//
// The result of a group's member is pending like any other, but goes into no batch until
// every member has ended, unless a caller asks for that job by name.
//
// A member counts as ended once its result is in the result stream. The count is entered
// in the ledger with the next write, whatever that is for. Until then it can be made
// again from the stream, and no result leaves the stream without such a write.

// sortKey is a pending result's place in index.order.
//
// The members of a group are next to each other, at the time of the group's start. So a
// search for a batch can pass over all of them in one step while they are held.
type sortKey struct {
	at    int64
	group string // the group's id; empty for any other result
	rank  int    // among the group's members
}

func (k sortKey) compare(other sortKey) int {
	return cmp.Or(cmp.Compare(k.at, other.at), strings.Compare(k.group, other.group), cmp.Compare(k.rank, other.rank))
}

// releaseOrder is the order in which a group's results are delivered. Cancelled jobs come
// last, so that they do not bury the success that ended the group.
var releaseOrder = []codec.Status{codec.Failed, codec.Completed, codec.Cancelled}

// sortKeyOf returns p's place. A member that has been adopted is delivered by itself.
func (x *index) sortKeyOf(p *pending) sortKey {
	g := x.groupOf(p.id)
	if _, adopted := x.Transfers[p.id]; g == nil || adopted {
		return sortKey{at: p.finishedAt}
	}
	return sortKey{at: g.StartedAt, group: g.ID, rank: slices.Index(releaseOrder, p.status)}
}

// positionAfter returns the index in x.order of the first result that sorts after key.
func (x *index) positionAfter(key sortKey) int {
	i, _ := slices.BinarySearchFunc(x.order, key, func(p *pending, key sortKey) int { return cmp.Or(p.key.compare(key), -1) })
	return i
}

// positionAfterGroup returns the index in x.order that follows the last member of p's group.
func (x *index) positionAfterGroup(p *pending) int {
	return x.positionAfter(sortKey{at: p.key.at, group: p.key.group, rank: len(releaseOrder)})
}

// groupHolding returns the group with which p is to be delivered, or nil. A group of
// another conversation holds nothing: its results are dead letters, or have been adopted.
func (x *index) groupHolding(p *pending) *groupState {
	g := x.groupByID[p.key.group]
	if g == nil || !x.Generation.Admits(g.Epoch) {
		return nil
	}
	return g
}

// isHeld reports whether p is kept from req because its group is not done.
func (x *index) isHeld(p *pending, req request) bool {
	g := x.groupHolding(p)
	return g != nil && !g.Status.Done && !req.takesHeld
}

// skipsGroup reports whether no member of p's group may go into a new batch for req.
func (x *index) skipsGroup(p *pending, req request) bool {
	g := x.groupHolding(p)
	return g != nil && (x.isHeld(p, req) || req.groupsOnce && g.Announced || req.group != "" && req.group != g.ID)
}

// releasedGroups returns the groups that are done, and have results among members.
func (x *index) releasedGroups(members []*pending) (groups []*groupState) {
	for _, p := range members {
		if g := x.groupHolding(p); g != nil && g.Status.Done && !slices.Contains(groups, g) {
			groups = append(groups, g)
		}
	}
	return groups
}

// costOfGroupLine returns the room for the counts of p's group, if p is the first of that
// group to follow the given members into a batch.
func (x *index) costOfGroupLine(p *pending, members []*pending) notice.Cost {
	g := x.groupHolding(p)
	if g == nil || len(members) > 0 && members[len(members)-1].key.group == g.ID {
		return notice.Cost{}
	}
	return notice.CostOfGroup(g.Status)
}

// groupReports returns what a batch of members says of their groups.
func (x *index) groupReports(members []*pending) (reports []codec.GroupReport) {
	for _, g := range x.releasedGroups(members) {
		report := codec.GroupReport{GroupStatus: g.Status, Remaining: x.pendingByGroup[g.ID]}
		for _, p := range members {
			if p.key.group == g.ID {
				report.Remaining--
			}
		}
		reports = append(reports, report)
	}
	return reports
}

// announceEvents returns the events that record that req has been told of the groups of members.
func (x *index) announceEvents(members []*pending, req request) (events []event) {
	if !req.groupsOnce && req.group == "" {
		return nil
	}
	for _, g := range x.releasedGroups(members) {
		if !g.Announced {
			events = append(events, event{Kind: eventGroupAnnounced, Request: g.ID})
		}
	}
	return events
}

// countMember counts p towards its group, if it has one and has not been counted. It
// needs the inbox lock.
func (w *ledgerWriter) countMember(p *pending) {
	g, position := w.index.findMember(p.id)
	if g == nil || g.hasEnded(position) || p.unsolicited {
		return
	}
	wasDecided := g.isDecided()
	w.enqueueForNextWrite(event{Kind: eventMemberEnded, Member: p.id, Status: p.status})
	if g.Status.Done || g.isDecided() != wasDecided {
		w.waiters.groupChanged.wake()
	}
}
