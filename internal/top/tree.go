package top

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
)

// tab is a choice of jobs.
type tab int

const (
	overview tab = iota
	allJobs
	daemons
	pending
	deadLetters
	tabs // how many there are
)

// row is a session, a job, or a note of how many jobs were left out.
type row struct {
	key    string // a session's name or a job's id; empty for a note
	branch string
	job    *job
	hidden int
}

// tally counts jobs.
type tally struct{ running, queued, daemons, dead int }

func (t *tally) add(j *job) {
	switch {
	case j.dead != "":
		t.dead++
	case j.status.Ended():
	case j.kind == codec.DaemonKind:
		t.daemons++
	case j.status == codec.Queued:
		t.queued++
	default:
		t.running++
	}
}

// tree is the board laid out in rows.
type tree struct {
	*view
	owned map[string][]*job
	rows  []row
	total tally
	roots int
}

// layOut needs the board's lock.
func (v *view) layOut() *tree {
	t := &tree{view: v, owned: v.board.byOwner()}
	for _, j := range v.board.jobs {
		t.total.add(j)
	}
	sessions := slices.DeleteFunc(slices.Collect(maps.Values(v.board.sessions)), func(s *session) bool {
		name := s.Session.Session
		if !codec.IsJobID(name) {
			return false
		}
		// A job's session is shown as that job, if the job is known.
		unused := len(t.owned[name]) == 0 && s.Pending == 0
		if unused && s.Closed {
			delete(v.board.sessions, name)
		}
		return unused || v.board.jobs[name] != nil
	})
	slices.SortFunc(sessions, func(x, y *session) int {
		return cmp.Or(x.rank()-y.rank(), strings.Compare(x.Session.Session, y.Session.Session))
	})
	t.roots = len(sessions)
	for _, s := range sessions {
		name := s.Session.Session
		below := t.below(name)
		if len(below) > 0 || v.tab <= allJobs || v.tab == pending && s.Pending > 0 {
			if t.rows = append(t.rows, row{key: name}); !v.folded[name] {
				t.rows = append(t.rows, below...)
			}
		}
	}
	return t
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

// below returns the rows under an owner. A job is shown if the tab wants it or one below it.
func (t *tree) below(owner string) (rows []row) {
	const recent = 3 // how many jobs that need no attention the overview has of each owner
	type branch struct {
		row
		below []row
	}
	var branches []branch
	quiet, hidden := 0, 0
	for _, j := range t.owned[owner] {
		below := t.below(j.id)
		wanted := t.wants(j) || len(below) > 0 && t.tab != overview || slices.ContainsFunc(below, func(r row) bool { return r.job != nil && t.wants(r.job) })
		if !wanted && t.tab == overview {
			quiet++
			if wanted = quiet <= recent; !wanted {
				hidden++
			}
		}
		if wanted {
			branches = append(branches, branch{row{key: j.id, job: j}, below})
		}
	}
	if hidden > 0 {
		branches = append(branches, branch{row: row{hidden: hidden}})
	}
	for i, b := range branches {
		stem := "│ "
		if b.branch = "├ "; i == len(branches)-1 {
			b.branch, stem = "└ ", "  "
		}
		if rows = append(rows, b.row); !t.folded[b.key] {
			for _, r := range b.below {
				r.branch = stem + r.branch
				rows = append(rows, r)
			}
		}
	}
	return rows
}

func (t *tree) wants(j *job) bool {
	switch t.tab {
	case overview:
		return !j.status.Ended() || j.dead != "" || t.isPending(j) || j.id == t.selected
	case daemons:
		return j.kind == codec.DaemonKind
	case pending:
		return t.isPending(j) || codec.OrZero(t.board.sessions[j.id]).Pending > 0
	case deadLetters:
		return j.dead != ""
	default:
		return true
	}
}

func (t *tree) isPending(j *job) bool { return t.board.session(j.owner).waiting[j.id] }
