package top

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bell"
)

// zoom is how much of the screen the selected job has.
type zoom int

const (
	listOnly zoom = iota
	split
	jobOnly
)

// view is what the viewer has chosen to see. The board's lock guards it.
type view struct {
	ctx        context.Context
	background *sync.WaitGroup
	board      *board
	self       string // the viewer's session

	tab      tab
	zoom     zoom
	folded   map[string]bool
	selected string // the key of a row
	cursor   int    // where that was last
	first    int    // the row at the top
	back     int    // how far the output is scrolled from its end
	page     int    // how many lines a page key moves

	rows    []row // as last drawn
	detail  *detail
	asking  *action
	message span
}

// press handles keys, and reports whether one was to quit.
func (v *view) press(keys []key) (quit bool) {
	v.board.read(func() {
		for _, k := range keys {
			asked := v.asking
			v.asking, v.message = nil, span{}
			switch {
			case k == keyInterrupt, k == "q" && asked == nil:
				quit = true
				return
			case asked == nil:
				v.obey(k)
			case k == "y" || k == "Y":
				v.perform(asked)
			}
		}
	})
	return quit
}

func (v *view) obey(k key) {
	switch k {
	case keyUp, "k":
		v.move(-1)
	case keyDown, "j":
		v.move(1)
	case keyPageUp:
		v.move(-v.page)
	case keyPageDown, " ":
		v.move(v.page)
	case keyHome, "g":
		v.move(-1 << 30)
	case keyEnd, "G":
		v.move(1 << 30)
	case keyEnter:
		if v.board.jobs[v.selected] != nil {
			v.zoom = min(v.zoom+1, jobOnly)
		}
	case keyEscape:
		v.zoom, v.back = max(v.zoom-1, listOnly), 0
	case keyLeft, "h", keyRight, "l":
		v.folded[v.selected] = k == keyLeft || k == "h"
		v.place(v.layOut().rows)
	case keyTab:
		v.open((v.tab + 1) % tabs)
	case "1", "2", "3", "4", "5":
		v.open(tab(k[0] - '1'))
	case "r":
		if v.board.link != nil {
			v.board.link.chores.add(everyone, needJobs)
		}
	case "s", "a", "A":
		v.propose(k)
	}
}

func (v *view) open(t tab) {
	v.tab, v.cursor, v.zoom = t, 0, min(v.zoom, split)
	v.place(v.layOut().rows)
}

func (v *view) move(by int) {
	if v.zoom == jobOnly {
		v.back = min(max(0, v.back-by), outputKept)
		return
	}
	if len(v.rows) == 0 {
		return
	}
	at := min(max(0, v.cursor+by), len(v.rows)-1)
	for by > 0 && at < len(v.rows)-1 && v.rows[at].key == "" {
		at++
	}
	v.selectAt(at)
}

// selectAt selects a row, or the nearest above it that can be.
func (v *view) selectAt(at int) {
	for v.rows[at].key == "" {
		at--
	}
	v.cursor, v.selected = at, v.rows[at].key
}

// place keeps the cursor on its job in new rows, or else where it was.
func (v *view) place(rows []row) {
	if v.rows = rows; len(rows) == 0 {
		v.selected = ""
	} else if at := slices.IndexFunc(rows, func(r row) bool { return r.key == v.selected }); at >= 0 && v.selected != "" {
		v.selectAt(at)
	} else {
		v.selectAt(min(v.cursor, len(rows)-1))
	}
	if v.board.jobs[v.selected] == nil {
		v.zoom = min(v.zoom, split)
	}
}

func (v *view) propose(k key) {
	var err error
	switch j := v.board.jobs[v.selected]; {
	case j == nil:
		err = errors.New("select a job first")
	case v.board.link == nil:
		err = errors.New("not connected")
	case k == "s":
		v.asking, err = stopping(v.board.addressOf(j), j)
	case k == "a":
		v.asking, err = adopting(v.board.addressOf(j), j, j.owner)
	default:
		v.asking, err = adopting(v.board.addressOf(j), j, v.self)
	}
	if err != nil {
		v.message = span{red, err.Error()}
	}
}

func (v *view) perform(a *action) {
	v.message = span{faint, "working…"}
	v.background.Go(func() {
		outcome, err := a.do(v.ctx)
		v.board.write(func() {
			if v.message = (span{green, outcome}); err != nil {
				v.message = span{red, err.Error()}
			}
		})
	})
}

// follow makes the detail that of the selected job, if one is to be shown.
func (v *view) follow() {
	var wanted address
	if j := v.board.jobs[v.selected]; j != nil && v.zoom != listOnly {
		wanted = v.board.addressOf(j)
	}
	old := v.detail
	if old.address == wanted {
		if looks := codec.OrZero(v.board.sessions[old.owner]).looks; looks != old.looks {
			old.looks = looks
			old.whyAgain.Ring()
		}
		return
	}
	if old.stop != nil {
		old.stop()
	}
	d := &detail{address: wanted, whyAgain: bell.New()}
	if v.detail = d; old.id == d.id {
		d.output, d.steps = old.output, old.steps
	}
	if d.link != nil {
		var ctx context.Context
		ctx, d.stop = context.WithCancel(v.ctx)
		v.background.Go(func() { d.followOutput(ctx) })
		v.background.Go(func() { d.followWhy(ctx) })
	}
}
