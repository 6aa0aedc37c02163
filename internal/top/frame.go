package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// frame returns exactly height lines, and whether they hold a time that is running.
func (v *view) frame(width, height int) (lines []line, ticking bool) {
	v.board.read(func() {
		t := v.layOut()
		v.place(t.rows)
		v.follow()
		body := max(0, height-3)
		listed := [...]int{listOnly: body, split: body * 3 / 7, jobOnly: 0}[v.zoom]
		v.page = max(1, cmp.Or(listed, body/2)-1)
		v.first = max(0, min(v.first, v.cursor, len(v.rows)-listed), v.cursor-max(1, listed)+1)
		shown := v.rows[v.first:min(v.first+listed, len(v.rows))]
		ticking = slices.ContainsFunc(shown, func(r row) bool { return r.job != nil && r.job.rank() == 0 })
		lines = slices.Concat([]line{t.heading(), t.tabs()}, fill(t.list(shown, width), listed), fill(v.pane(width, body-listed), body-listed), []line{v.footer()})
	})
	return lines[len(lines)-height:], ticking
}

func fill(lines []line, height int) []line {
	return append(lines, make([]line, height)...)[:height]
}

func (t *tree) heading() line {
	l := line{{bold, "jobcar top  "}}
	if t.board.link == nil {
		return append(l, span{red, "waiting to connect: " + t.board.trouble})
	}
	summary := counted(t.roots, "session")
	if t.board.link.scope != subjects.Any {
		summary = "this session only"
	}
	return append(l, span{plain, strings.Join(append([]string{summary}, tally{running: t.total.running, queued: t.total.queued}.words()...), " · ")})
}

func (t *tree) tabs() (l line) {
	waiting := 0
	for _, s := range t.board.sessions {
		waiting += s.Pending
	}
	for i, name := range []string{
		"overview", fmt.Sprintf("all (%d)", len(t.board.jobs)), fmt.Sprintf("daemons (%d)", t.total.daemons),
		fmt.Sprintf("pending (%d)", waiting), fmt.Sprintf("dead (%d)", t.board.letters),
	} {
		l = append(l, span{faint, fmt.Sprintf(" %d %s ", i+1, name)})
		if tab(i) == t.tab {
			l[i].style = reverse
		}
	}
	return l
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func (t tally) words() (words []string) {
	for i, word := range []string{fmt.Sprint(t.running, " running"), fmt.Sprint(t.queued, " queued"), counted(t.daemons, "daemon"), fmt.Sprint(t.dead, " dead")} {
		if [...]int{t.running, t.queued, t.daemons, t.dead}[i] > 0 {
			words = append(words, word)
		}
	}
	return words
}

func (t *tree) list(shown []row, width int) (lines []line) {
	if len(t.rows) == 0 {
		return []line{{{faint, "nothing to show yet"}}}
	}
	idWidth := 18
	for _, r := range shown {
		idWidth = max(idWidth, len(codec.OrZero(r.job).id))
	}
	for _, r := range shown {
		var l line
		switch {
		case r.job != nil:
			l = t.jobLine(r, width, idWidth)
		case r.key != "":
			l = t.sessionLine(t.board.session(r.key), width)
		default:
			l = line{{faint, fmt.Sprintf("%s%d more have ended", r.branch, r.hidden)}}
		}
		if r.key == t.selected {
			l = l.highlighted(width)
		}
		lines = append(lines, l)
	}
	return lines
}

func (t *tree) sessionLine(s *session, width int) line {
	name := s.Session.Session
	var own tally
	for _, j := range t.owned[name] {
		own.add(j)
	}
	state := span{faint, "no sidecar"}
	switch {
	case s.Closed || !s.seen && codec.IsJobID(name):
		state.text = "closed"
	case s.Live:
		state = span{green, "live"}
	case !s.seen:
		state.text = "…"
	default: // its jobs cannot be listed, but were counted when its sidecar left
		own.running = cmp.Or(own.running, s.Running-own.queued)
	}
	l := line{{bold, t.foldMark(name) + cut(name, width/3) + "  "}, state}
	if s.Epoch > 0 {
		l = append(l, span{plain, fmt.Sprintf(" · epoch %d", s.Epoch)})
	}
	for _, word := range own.words() {
		l = append(l, span{plain, " · " + word})
	}
	if s.Pending > 0 {
		l = append(l, span{yellow, fmt.Sprintf(" · %d pending", s.Pending)})
	}
	return append(l, span{red, "  " + s.problem})
}

func (t *tree) foldMark(key string) string {
	if t.folded[key] && len(t.owned[key]) > 0 {
		return "+ "
	}
	return ""
}

func (t *tree) jobLine(r row, width, idWidth int) line {
	const statusWidth, timeWidth, noteWidth, leastLabel, mostLabel = 9, 5, 17, 20, 70
	j := r.job
	status, note := statusOf(j), t.noteOn(j)
	status.text, note.text = " "+pad(status.text, statusWidth), " "+pad(note.text, noteWidth)
	columns := line{status, {plain, fmt.Sprintf(" %*s", timeWidth, j.elapsed())}, note, {faint, " " + j.id}}
	room := width - (statusWidth + timeWidth + noteWidth + idWidth + len(columns))
	if room < leastLabel {
		columns, room = columns[:3], max(leastLabel, room+idWidth+1)
	}
	branch := cut(r.branch, room/2)
	return append(line{{faint, branch}, {plain, pad(t.foldMark(j.id)+j.label, min(room, mostLabel)-displaywidth.String(branch))}}, columns...)
}

func statusOf(j *job) span {
	switch j.status {
	case codec.PortDetecting:
		return span{yellow, "starting"}
	case codec.Running:
		return span{cyan, string(j.status)}
	case codec.Completed:
		return span{green, string(j.status)}
	case codec.Failed:
		return span{red, string(j.status)}
	default:
		return span{yellow, string(j.status)}
	}
}

// noteOn returns what most needs saying of a job.
func (t *tree) noteOn(j *job) span {
	switch own := codec.OrZero(t.board.sessions[j.id]); {
	case j.dead != "":
		return span{red, "dead " + string(j.dead)}
	case j.kind == codec.DaemonKind && !j.status.Ended():
		return span{plain, cmp.Or(strings.TrimPrefix(j.url, "http://"), j.kind)}
	case t.isPending(j):
		return span{yellow, strings.TrimSuffix("pending, "+j.ending, ", ")}
	case t.board.stale(j):
		return span{yellow, fmt.Sprint("of epoch ", j.epoch)}
	case own.problem != "":
		return span{red, own.problem}
	case own.Pending > 0:
		return span{yellow, fmt.Sprint(own.Pending, " pending for it")}
	case j.ending == "" && j.runner == "":
		return span{plain, "in a pool"}
	case j.ending == "" && j.runner != t.board.sidecarOf(j.owner):
		return span{plain, "on " + j.runner}
	case j.ending == "" && j.kind == "task":
		return span{faint, "subagent"}
	}
	return span{plain, j.ending}
}

func (j *job) elapsed() string {
	d := codec.Millis(j.duration)
	if j.began == 0 {
		return ""
	} else if !j.status.Ended() {
		d = max(0, time.Since(time.UnixMilli(j.began))).Truncate(time.Second)
	}
	switch {
	case d < time.Second && j.status.Ended():
		return fmt.Sprint(d.Milliseconds(), "ms")
	case d < time.Minute:
		return fmt.Sprint(int(d.Seconds()), "s")
	case d < time.Hour:
		return fmt.Sprintf("%dm%02d", int(d.Minutes()), int(d.Seconds())%60)
	case d < 100*time.Hour:
		return fmt.Sprintf("%dh%02d", int(d.Hours()), int(d.Minutes())%60)
	}
	return fmt.Sprint(int(d.Hours()/24), "d")
}

func (v *view) footer() line {
	switch {
	case v.asking != nil: // the keys first, as the question may be cut
		return line{{reverse, " y/n "}, {bold, " " + v.asking.question}}
	case v.message.text != "":
		return line{v.message}
	}
	return line{{faint, [...]string{
		listOnly: "↑↓ select  ←→ fold  enter output and why  s stop  a adopt  A to me  q quit",
		split:    "↑↓ select  enter enlarge  esc close  s stop  a adopt  A to me  q quit",
		jobOnly:  "↑↓ scroll  esc back  s stop  a adopt  A to me  q quit",
	}[v.zoom]}}
}
