package top

import (
	"cmp"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
)

// tab is a choice of jobs.
type tab int

const (
	overviewTab tab = iota
	allTab
	daemonsTab
	pendingTab
	deadTab
	tabCount
)

// row is a session, a job, or a note of how many jobs were left out.
type row struct {
	key    string // a session's name or a job's id; empty for a note
	branch string // the lines that lead to it
	job    *job
	hidden int
}

// tree is the state laid out in rows, for one frame. It needs the state's lock.
type tree struct {
	state   *state
	list    *list
	byOwner map[string][]*job

	rows         []row
	total        counts
	sessionCount int
}

func newTree(s *state, l *list) *tree {
	t := &tree{state: s, list: l, byOwner: s.jobsByOwner()}
	for _, j := range s.jobs {
		t.total.add(j)
	}
	roots := t.roots()
	t.sessionCount = len(roots)
	for _, root := range roots {
		name := root.name()
		below := t.rowsBelow(name)
		alwaysShown := l.tab == overviewTab || l.tab == allTab || l.tab == pendingTab && root.Pending > 0
		if len(below) == 0 && !alwaysShown {
			continue
		}
		t.rows = append(t.rows, row{key: name})
		if !l.folded[name] {
			t.rows = append(t.rows, below...)
		}
	}
	return t
}

// roots returns the sessions that have a row of their own, the live ones first.
// It also forgets those of jobs, once closed and empty.
func (t *tree) roots() (roots []*session) {
	for name, s := range t.state.sessions {
		empty := len(t.byOwner[name]) == 0 && s.Pending == 0
		switch {
		case !ids.IsJob(name):
			roots = append(roots, s)
		case empty && s.Closed:
			delete(t.state.sessions, name)
		case !empty && t.state.jobs[name] == nil: // else the job's row stands for its session
			roots = append(roots, s)
		}
	}
	slices.SortFunc(roots, func(a, b *session) int { return cmp.Or(a.rank()-b.rank(), strings.Compare(a.name(), b.name())) })
	return roots
}

func (s *session) rank() int {
	switch {
	case s.Closed:
		return 2
	case !s.Live:
		return 1
	}
	return 0
}

// subtree is a row with those below it.
type subtree struct {
	row   row
	below []row
}

// rowsBelow returns the rows under an owner.
func (t *tree) rowsBelow(owner string) (rows []row) {
	children := t.children(owner)
	for i, child := range children {
		branch := "├ "
		indent := "│ "
		if i == len(children)-1 {
			branch = "└ "
			indent = "  "
		}
		child.row.branch = branch
		rows = append(rows, child.row)
		if t.list.folded[child.row.key] {
			continue
		}
		for _, r := range child.below {
			r.branch = indent + r.branch
			rows = append(rows, r)
		}
	}
	return rows
}

// children returns the jobs of an owner that are shown: those that the tab is
// for, and those with such a job below them. The overview adds the latest few others.
func (t *tree) children(owner string) (children []subtree) {
	const maxOthers = 3
	others := 0
	for _, j := range t.byOwner[owner] {
		below := t.rowsBelow(j.id)
		shown := t.matchesTab(j) || slices.ContainsFunc(below, func(r row) bool { return r.job != nil && t.matchesTab(r.job) })
		if t.list.tab != overviewTab {
			shown = shown || len(below) > 0
		} else if !shown {
			others++
			shown = others <= maxOthers
		}
		if shown {
			children = append(children, subtree{row{key: j.id, job: j}, below})
		}
	}
	if others > maxOthers {
		children = append(children, subtree{row: row{hidden: others - maxOthers}})
	}
	return children
}

func (t *tree) matchesTab(j *job) bool {
	switch t.list.tab {
	case overviewTab:
		return !j.status.Ended() || j.dead != "" || t.state.isPending(j) || j.id == t.list.selected
	case daemonsTab:
		return j.kind == codec.DaemonKind
	case pendingTab:
		return t.state.isPending(j) || codec.OrZero(t.state.sessions[j.id]).Pending > 0
	case deadTab:
		return j.dead != ""
	default:
		return true
	}
}
