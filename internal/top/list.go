package top

import "slices"

// list is the viewer's place among the rows of the tree.
type list struct {
	tab      tab
	folded   map[string]bool
	selected string // the key of a row
	cursor   int    // the index of that row
	top      int    // the index of the first row on the screen
	height   int
	rows     []row
}

// layOut builds the rows anew. The cursor stays on its job, or else where it was.
func (l *list) layOut(s *state) *tree {
	t := newTree(s, l)
	l.rows = t.rows
	if len(l.rows) == 0 {
		l.selected = ""
		return t
	}
	at := slices.IndexFunc(l.rows, func(r row) bool { return r.key != "" && r.key == l.selected })
	if at < 0 {
		at = min(l.cursor, len(l.rows)-1)
	}
	l.selectRow(at)
	return t
}

func (l *list) move(by int) {
	if len(l.rows) == 0 {
		return
	}
	last := len(l.rows) - 1
	at := min(max(0, l.cursor+by), last)
	for by > 0 && at < last && l.rows[at].key == "" {
		at++
	}
	l.selectRow(at)
}

// selectRow selects a row, or the nearest above it that can be selected.
func (l *list) selectRow(at int) {
	for l.rows[at].key == "" {
		at--
	}
	l.cursor = at
	l.selected = l.rows[at].key
}

// setHeight scrolls as little as keeps the cursor on the screen, and the screen full.
func (l *list) setHeight(height int) {
	l.height = height
	l.top = min(l.top, l.cursor, len(l.rows)-height)
	l.top = max(l.top, l.cursor-max(1, height)+1, 0)
}

func (l *list) visible() []row { return l.rows[l.top:min(l.top+l.height, len(l.rows))] }

// showsRunningTime reports whether the screen changes with the clock.
func (l *list) showsRunningTime() bool {
	return slices.ContainsFunc(l.visible(), func(r row) bool { return r.job != nil && r.job.rank() == activeRank })
}
