package delivery

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
)

// Group is the ledger's entry for jobs that are reported together. Like a RemoteJob, it
// has no commands.
type Group struct {
	ID      string      `json:"id"` // random, since a name is unique only within a conversation
	Name    string      `json:"name"`
	Epoch   uint64      `json:"epoch"`
	Request string      `json:"request,omitempty"` // its request_id
	Call    string      `json:"call,omitempty"`    // the holder of the call that started it
	Until   codec.Until `json:"until"`
	Members []IDRange   `json:"members"`
}

// IDRange is consecutive job ids of one series, which all go to the same place.
type IDRange struct {
	Assignee
	Origin string `json:"origin"`
	First  uint64 `json:"first"`
	Count  int    `json:"count"`
}

// IDs returns the ids in the range.
func (r IDRange) IDs() []string {
	jobIDs := make([]string, r.Count)
	for i := range jobIDs {
		jobIDs[i] = r.Origin + strconv.FormatUint(r.First+uint64(i), 10)
	}
	return jobIDs
}

// MemberIDs returns the ids of all the group's jobs.
func (g *Group) MemberIDs() (jobIDs []string) {
	for _, r := range g.Members {
		jobIDs = append(jobIDs, r.IDs()...)
	}
	return jobIDs
}

// groupState is a group, and what the ledger knows of its progress.
type groupState struct {
	Group
	StartedAt int64             `json:"started"`
	ChangedAt int64             `json:"changed"`
	Status    codec.GroupStatus `json:"status"`
	// Ended has a byte for each of MemberIDs, which is 1 once that job has been counted in
	// Status. It is dropped when the group is done.
	Ended   []byte `json:"ended,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
	// Announced says that a caller has been given the counts and a pointer to the rest.
	Announced bool `json:"announced,omitempty"`
}

// isDecided reports whether the members that have not ended are to be cancelled.
func (g *groupState) isDecided() bool {
	return g.Stopped ||
		g.Until == codec.UntilFirstSuccess && g.Status.Completed > 0 ||
		g.Until == codec.UntilFirstFailure && g.Status.Failed > 0
}

func (g *groupState) hasEnded(position int) bool { return g.Status.Done || g.Ended[position] != 0 }

// memberRange finds the group of a job id.
type memberRange struct {
	IDRange
	group    *groupState
	position int // of its first id among the group's MemberIDs
}

// groupTable is the part of a ledger's state that is about groups.
type groupTable struct {
	Groups []*groupState `json:"groups,omitempty"` // oldest first

	groupByID map[string]*groupState
	ranges    map[string][]memberRange // by origin, in ascending order
}

// reindexGroups recomputes what is not stored.
func (t *groupTable) reindexGroups() {
	t.groupByID = map[string]*groupState{}
	t.ranges = map[string][]memberRange{}
	for _, g := range t.Groups {
		t.indexGroup(g)
	}
}

func (t *groupTable) indexGroup(g *groupState) {
	t.groupByID[g.ID] = g
	position := 0
	for _, r := range g.Members {
		ranges := t.ranges[r.Origin]
		t.ranges[r.Origin] = slices.Insert(ranges, searchRanges(ranges, r.First), memberRange{r, g, position})
		position += r.Count
	}
}

// searchRanges returns the index of the first range that ends at or after n.
func searchRanges(ranges []memberRange, n uint64) int {
	i, _ := slices.BinarySearchFunc(ranges, n, func(r memberRange, n uint64) int { return cmp.Compare(r.First+uint64(r.Count)-1, n) })
	return i
}

// findMember returns a job's group or nil, and the job's position in it.
func (t *groupTable) findMember(jobID string) (g *groupState, position int) {
	if len(t.Groups) == 0 {
		return nil, 0
	}
	origin, n, _ := ids.Split(jobID)
	ranges := t.ranges[origin]
	i := searchRanges(ranges, n)
	if i == len(ranges) || n < ranges[i].First {
		return nil, 0
	}
	return ranges[i].group, ranges[i].position + int(n-ranges[i].First)
}

// groupOf returns a job's group, or nil.
func (t *groupTable) groupOf(jobID string) *groupState {
	g, _ := t.findMember(jobID)
	return g
}

// applyToGroup applies an event that is about the group with the id e.Request.
func (t *groupTable) applyToGroup(e event) {
	g := t.groupByID[e.Request]
	switch {
	case g == nil:
	case e.Kind == eventGroupStopped:
		g.Stopped = true
	case e.Kind == eventGroupAnnounced:
		g.Announced = true
	case e.Kind == eventGroupDropped:
		t.dropGroups(func(other *groupState) bool { return other == g })
	}
}

func (t *groupTable) addGroup(group *Group, at int64) {
	if group == nil || t.groupByID[group.ID] != nil {
		return
	}
	g := &groupState{Group: *group, StartedAt: at, ChangedAt: at, Status: codec.GroupStatus{Group: group.Name}}
	for _, r := range group.Members {
		g.Status.Total += r.Count
	}
	g.Ended = make([]byte, g.Status.Total)
	t.Groups = append(t.Groups, g)
	t.indexGroup(g)
}

func (t *groupTable) dropGroups(drop func(*groupState) bool) {
	t.Groups = slices.DeleteFunc(t.Groups, drop)
	t.reindexGroups()
}

// countMember counts a job's end, unless it is in no group or has been counted.
func (t *groupTable) countMember(jobID string, status codec.Status, at int64) {
	g, position := t.findMember(jobID)
	if g == nil || g.hasEnded(position) {
		return
	}
	g.Ended[position] = 1
	g.ChangedAt = at
	switch status {
	case codec.Completed:
		g.Status.Completed++
	case codec.Cancelled:
		g.Status.Cancelled++
	default:
		g.Status.Failed++
	}
	if g.Status.Unfinished() == 0 {
		g.Status.Done = true
		g.Ended = nil
	}
}
