package proc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"
)

// killPatience bounds the wait for a process that even SIGKILL does not end:
// one of another user's, or one stuck in the kernel.
const killPatience = 5 * time.Second

// Job is how a job's processes are recognised.
type Job struct {
	ID string
	// Keeper is the keeper that started it. A copy of its home may run a job with the same id.
	Keeper string
	Root   ID
	// Confined says that a sandbox's programs stand between Root and the job's shell.
	Confined bool
}

// marks reports whether the environment of p says that it is the job's.
func (j Job) marks(p info) bool {
	return p.job == j.ID && (p.keeper == "" || p.keeper == j.Keeper)
}

// EndTree ends every process of a job: root, its descendants, their process
// groups, and whatever carries the job's id in its environment, but never one
// of jobcar's own services. They get SIGTERM, and SIGKILL after grace. It
// returns how many are left. The root may be unknown, or long gone.
func EndTree(ctx context.Context, job Job, grace time.Duration) (survivors int) {
	return NewTree(job).End(ctx, grace)
}

// End is EndTree, with every member that the tree has seen.
func (t *Tree) End(ctx context.Context, grace time.Duration) (survivors int) {
	warned := map[ID]bool{}
	polite, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	err := Until(polite, func() bool {
		first := len(warned) == 0
		live := t.survey()
		var wrappers map[int]bool
		if t.job.Confined { // elsewhere, a server that overwrites its environment would pass for one
			wrappers = t.job.wrappers(live)
		}
		for _, p := range waitersFirst(live) {
			// A newcomer under a live member may be its clean-up: leave it to finish.
			if _, tended := live[p.parent]; !warned[p.ID] && !wrappers[p.PID] && (first || !tended) {
				warned[p.ID] = true
				p.Signal(syscall.SIGTERM, syscall.SIGCONT)
			}
		}
		return len(live) == 0
	})
	if err == nil {
		return 0
	}
	firm, cancel := context.WithTimeout(ctx, killPatience)
	defer cancel()
	_ = Until(firm, func() bool { // the count tells of a timeout
		live := t.survey()
		for _, p := range waitersFirst(live) {
			p.Signal(syscall.SIGKILL)
		}
		survivors = len(live)
		return survivors == 0
	})
	return survivors
}

// waitersFirst puts each process before those that it may be waiting for: a
// parent before its children, and a pipeline's reader before its older writer.
// One that saw them end before its own signal came would run its next command.
func waitersFirst(live map[int]info) []info {
	var tops, ordered []info
	children := map[int][]info{}
	// Pids count up from the parent's, and wrap as an unsigned number does.
	oldestFirst := func(a, b info) int { return cmp.Compare(uint(a.PID-a.parent), uint(b.PID-b.parent)) }
	for _, p := range slices.SortedFunc(maps.Values(live), oldestFirst) {
		if _, tended := live[p.parent]; tended {
			children[p.parent] = append(children[p.parent], p)
		} else {
			tops = append(tops, p)
		}
	}
	var visit func(info)
	visit = func(p info) {
		ordered = append(ordered, p)
		for _, child := range slices.Backward(children[p.PID]) {
			visit(child)
		}
	}
	for _, p := range tops {
		visit(p)
	}
	return ordered
}

// Tree is a job's processes. It remembers members between surveys, because the
// death of a parent erases the only sign that its children belong.
type Tree struct {
	job     Job
	members map[ID]bool
	groups  map[int]bool
}

// NewTree returns the tree of a job. It is not safe for concurrent use.
func NewTree(job Job) *Tree {
	return &Tree{job: job, members: map[ID]bool{job.Root: true}, groups: map[int]bool{}}
}

// RootReaped says that the root's parent has only just reaped it. Its pid cannot
// have changed hands, so the group of that number is still the job's.
func (t *Tree) RootReaped() { t.groups[t.job.Root.PID] = true }

// Members returns the live processes, parents first.
func (t *Tree) Members() (members []ID) {
	live := t.survey()
	// The next survey may be days away, when a group's number means nothing.
	clear(t.groups)
	clear(t.members)
	t.members[t.job.Root] = true
	for _, p := range waitersFirst(live) {
		t.members[p.ID] = true
		members = append(members, p.ID)
	}
	return members
}

// survey returns the live members, by pid.
func (t *Tree) survey() map[int]info {
	all := freshTable()
	found := map[int]info{}
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			_, known := found[p.PID]
			_, child := found[p.parent]
			if known || p.service || !child && !t.members[p.ID] && !t.groups[p.group] && !t.job.marks(p) {
				continue
			}
			found[p.PID] = p
			t.members[p.ID] = true
			grew = true
			// A group's number is a pid and can be reused like one, so only a
			// sure member vouches for it.
			if p.group == p.PID || p.group == t.job.Root.PID {
				t.groups[p.group] = true
			}
		}
	}
	clear(t.groups)
	for pid, p := range found {
		if p.zombie {
			delete(found, pid)
		} else if p.group == p.PID || p.group == t.job.Root.PID {
			t.groups[p.group] = true
		}
	}
	return found
}

var shared struct {
	sync.Mutex
	begun time.Time
	table []info
}

// freshTable returns a process table that was read after the call began. Jobs
// that are stopped together share one reading.
func freshTable() []info {
	asked := time.Now()
	shared.Lock()
	defer shared.Unlock()
	if !shared.begun.After(asked) {
		shared.begun = time.Now()
		shared.table = table()
	}
	return shared.table
}
