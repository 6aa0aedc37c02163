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

// killTimeout limits the wait for a process that SIGKILL does not end, because
// it is another user's or is stuck in the kernel.
const killTimeout = 5 * time.Second

// Job says how to recognise the processes of a job.
type Job struct {
	ID string
	// Keeper is the instance of the keeper that started the job. It is needed
	// because a copy of the home may run a job with the same id.
	Keeper string
	// Root is the job's main process. It may be unknown, or long gone.
	Root ID
	// Confined says that sandbox programs run between Root and the job's shell.
	Confined bool
}

// hasMarker reports whether the environment of p names this job.
func (j Job) hasMarker(p info) bool {
	return p.job == j.ID && (p.keeper == "" || p.keeper == j.Keeper)
}

// sandboxWrappers returns the pids of a sandbox's own programs. They lack the
// job's marker, but have a descendant with it. Their exit kills the job, so they
// must be signalled last if the job is to clean up after itself.
func (j Job) sandboxWrappers(live map[int]info) map[int]bool {
	if !j.Confined {
		return nil // a server that overwrites its own environment would look like one
	}
	wrappers := map[int]bool{}
	for _, p := range live {
		if !j.hasMarker(p) {
			continue
		}
		ancestor, found := live[p.parent]
		for found && !j.hasMarker(ancestor) && !wrappers[ancestor.PID] {
			wrappers[ancestor.PID] = true
			ancestor, found = live[ancestor.parent]
		}
	}
	return wrappers
}

// Tree is the processes of a job: its root, the root's descendants, their process
// groups, and any process with the job's id in its environment. It never includes
// one of jobcar's own services.
//
// A Tree remembers the members that it has seen, because once a parent has exited
// nothing may show that its children belong. It is not safe for concurrent use.
type Tree struct {
	job     Job
	members map[ID]bool
	groups  map[int]bool // process groups that are known to be the job's
}

// NewTree returns the tree of a job.
func NewTree(job Job) *Tree {
	return &Tree{job: job, members: map[ID]bool{job.Root: true}, groups: map[int]bool{}}
}

// EndTree ends every process of a job. See Tree.End.
func EndTree(ctx context.Context, job Job, grace time.Duration) (survivors int) {
	return NewTree(job).End(ctx, grace)
}

// End sends SIGTERM to the tree's processes, and SIGKILL to those that are still
// running after grace. It returns how many could not be ended.
func (t *Tree) End(ctx context.Context, grace time.Duration) (survivors int) {
	if t.terminate(ctx, grace) {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	_ = Until(ctx, func() bool { // after a timeout, survivors is not 0
		live := t.scan()
		for _, p := range signalOrder(live) {
			p.Signal(syscall.SIGKILL)
		}
		survivors = len(live)
		return survivors == 0
	})
	return survivors
}

// terminate sends one SIGTERM to each process, and reports whether all of them exited within grace.
func (t *Tree) terminate(ctx context.Context, grace time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	signalled := map[ID]bool{}
	err := Until(ctx, func() bool {
		firstRound := len(signalled) == 0
		live := t.scan()
		wrappers := t.job.sandboxWrappers(live)
		for _, p := range signalOrder(live) {
			// A new child of a live member may be that member's clean-up, so let it finish.
			_, parentLives := live[p.parent]
			if signalled[p.ID] || wrappers[p.PID] || !firstRound && parentLives {
				continue
			}
			signalled[p.ID] = true
			p.Signal(syscall.SIGTERM, syscall.SIGCONT)
		}
		return len(live) == 0
	})
	return err == nil
}

// signalOrder puts each process before those that it may be waiting for: a parent
// before its children, and a pipeline's reader before its writer, which is older.
// Otherwise a shell could see its child exit, and run its next command before its
// own signal arrives.
func signalOrder(live map[int]info) []info {
	// Children's pids count up from their parent's. Unsigned subtraction keeps that order when pids wrap around.
	oldestFirst := func(a, b info) int { return cmp.Compare(uint(a.PID-a.parent), uint(b.PID-b.parent)) }
	var roots []info
	children := map[int][]info{}
	for _, p := range slices.SortedFunc(maps.Values(live), oldestFirst) {
		if _, parentLives := live[p.parent]; parentLives {
			children[p.parent] = append(children[p.parent], p)
		} else {
			roots = append(roots, p)
		}
	}
	var ordered []info
	var visit func(info)
	visit = func(p info) {
		ordered = append(ordered, p)
		for _, child := range slices.Backward(children[p.PID]) {
			visit(child)
		}
	}
	for _, p := range roots {
		visit(p)
	}
	return ordered
}

// RootReaped tells the tree that its root was reaped a moment ago. The pid cannot
// have been reused yet, so the process group with that number is still the job's.
func (t *Tree) RootReaped() { t.groups[t.job.Root.PID] = true }

// Members returns the live processes, parents first.
func (t *Tree) Members() (members []ID) {
	live := t.scan()
	// The next scan may be days away, and by then a group's number may have been reused.
	clear(t.groups)
	clear(t.members)
	t.members[t.job.Root] = true
	for _, p := range signalOrder(live) {
		t.members[p.ID] = true
		members = append(members, p.ID)
	}
	return members
}

// scan reads the process table, and returns the live members by pid.
func (t *Tree) scan() map[int]info {
	all := freshTable()
	found := map[int]info{}
	// A new member can bring in others, so repeat until a pass adds none.
	for grew := true; grew; {
		grew = false
		for _, p := range all {
			if _, known := found[p.PID]; known || p.service {
				continue
			}
			_, parentIsMember := found[p.parent]
			if parentIsMember || t.members[p.ID] || t.groups[p.group] || t.job.hasMarker(p) {
				found[p.PID] = p
				t.members[p.ID] = true
				t.rememberGroup(p)
				grew = true
			}
		}
	}
	// Keep only the groups that still have a live member.
	clear(t.groups)
	for pid, p := range found {
		if p.zombie {
			delete(found, pid)
		} else {
			t.rememberGroup(p)
		}
	}
	return found
}

// rememberGroup records a member's process group, if that is certainly the job's:
// the member leads it, or the root did. A group's number can be reused like a pid.
func (t *Tree) rememberGroup(member info) {
	if member.group == member.PID || member.group == t.job.Root.PID {
		t.groups[member.group] = true
	}
}

// lastTable is the latest reading of the process table. No other lock is taken while mu is held.
var lastTable struct {
	mu      sync.Mutex
	started time.Time
	rows    []info
}

// freshTable returns a process table that was read after the call began. Jobs
// that are stopped at the same time share one reading.
func freshTable() []info {
	called := time.Now()
	lastTable.mu.Lock()
	defer lastTable.mu.Unlock()
	if !lastTable.started.After(called) {
		lastTable.started = time.Now()
		lastTable.rows = table()
	}
	return lastTable.rows
}
