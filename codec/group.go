package codec

import "cmp"

// Operations on groups: jobs that are started together, and reported together.
var (
	OpGroupStart = Op[GroupStartParams, GroupStartReply]{"group_start", "Start many jobs at once, and hold their results until they are done"}
	OpGroupWait  = Op[GroupWaitParams, GroupWaitReply]{"group_wait", "Wait until a group is done, and take a batch of its results"}
	OpGroupShow  = Op[GroupRef, GroupStatus]{"group_show", "Show how far a group has got"}
	OpGroupStop  = Op[GroupRef, GroupStatus]{"group_stop", "Cancel the rest of a group, and release its results"}
)

// Until is the condition at which a group cancels the members that have not ended.
type Until string

// The conditions.
const (
	UntilAll          Until = "all"           // it cancels none
	UntilFirstSuccess Until = "first_success" // a member has completed
	UntilFirstFailure Until = "first_failure" // a member has failed; being cancelled does not count
)

// GroupRef names a group of the current conversation.
type GroupRef struct {
	Name string `json:"name" required:"true" help:"the group's name in this conversation"`
}

// Check refuses a name that no group can have.
func (r *GroupRef) Check() error { return checkSession("name", r.Name) }

// GroupStartParams asks for a group.
type GroupStartParams struct {
	GroupRef
	Jobs  JobLines `json:"jobs" required:"true" file:"true" help:"one JSON object of start parameters on each line"`
	Until Until    `json:"until,omitempty" default:"all" oneof:"all first_success first_failure" help:"when to cancel the rest and release the results"`
	// StartParams has the default for each parameter that a job leaves out. Only RequestID
	// is not a default: it names the group.
	StartParams `optional:"true"`
}

// Check refuses bad names. The defaults are checked with each job, which may replace them.
func (p *GroupStartParams) Check() error {
	return cmp.Or(p.GroupRef.Check(), checkKey("request_id", p.RequestID))
}

// GroupStartReply is a group whose jobs have all started or are queued.
type GroupStartReply struct {
	Group  string   `json:"group"`
	JobIDs []string `json:"job_ids"` // in the order of the lines
}

// GroupStatus is how far a group has got.
type GroupStatus struct {
	Group string `json:"group"` // its name
	// Done says that every member has ended, and so that the results have been released.
	Done      bool `json:"done"`
	Total     int  `json:"total"` // its jobs
	Completed int  `json:"completed"`
	Failed    int  `json:"failed"`
	Cancelled int  `json:"cancelled"`
}

// Unfinished returns how many members have not ended.
func (g GroupStatus) Unfinished() int { return g.Total - g.Completed - g.Failed - g.Cancelled }

// GroupReport is what a batch says of a group that has results in it.
type GroupReport struct {
	GroupStatus
	Remaining int `json:"remaining"` // its unconsumed results that are not in the batch
}

// GroupWaitParams waits for a group.
type GroupWaitParams struct {
	GroupRef
	TimeoutMS *int64 `json:"timeout_ms,omitempty" default:"60000" help:"give up after this many milliseconds"`
	Limit     int    `json:"limit,omitempty" help:"the most results to take, if fewer than a full batch"`
	Holding
}

// GroupWaitReply is a group that is done, has sent a message, or has done neither in time.
// If More is set, the next wait brings further results.
type GroupWaitReply struct {
	GroupStatus
	Offered
	Messages []Message `json:"messages"`  // from its members
	TimedOut bool      `json:"timed_out"` // timeout_ms passed first
}
