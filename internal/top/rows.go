package top

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
)

// The columns of a job's line.
const (
	statusWidth   = 9
	timeWidth     = 5
	noteWidth     = 17
	minIDWidth    = 18
	minLabelWidth = 20
	maxLabelWidth = 70
	dirWidth      = 24
)

// lines draws some of the tree's rows.
func (t *tree) lines(rows []row, width int) []line {
	if len(t.rows) == 0 {
		return []line{{{faint, "nothing to show yet"}}}
	}
	idWidth := minIDWidth
	for _, r := range rows {
		idWidth = max(idWidth, len(codec.OrZero(r.job).id))
	}
	var lines []line
	for _, r := range rows {
		var l line
		switch {
		case r.job != nil:
			l = t.jobLine(r, width, idWidth)
		case r.key != "":
			l = t.sessionLine(t.state.session(r.key), width)
		default:
			l = line{{faint, fmt.Sprintf("%s%d more have ended", r.branch, r.hidden)}}
		}
		if r.key == t.list.selected {
			l = l.highlighted(width)
		}
		lines = append(lines, l)
	}
	return lines
}

func (t *tree) sessionLine(s *session, width int) line {
	name := s.name()
	var own counts
	for _, j := range t.byOwner[name] {
		own.add(j)
	}
	status := span{faint, "no sidecar"}
	switch {
	case s.Closed || !s.fetched() && ids.IsJob(name):
		status.text = "closed"
	case s.Live:
		status = span{green, "live"}
	case !s.fetched():
		status.text = "…"
	case len(t.byOwner[name]) == own.dead: // its jobs are in another home, but were counted when its sidecar left
		own.running = cmp.Or(own.running, s.Running-own.queued)
	}
	l := line{{bold, t.foldMark(name) + truncate(name, width/3) + "  "}, status}
	if s.Epoch > 0 {
		l = append(l, span{plain, fmt.Sprintf(" · epoch %d", s.Epoch)})
	}
	for _, word := range own.words() {
		l = append(l, span{plain, " · " + word})
	}
	if s.Pending > 0 {
		l = append(l, span{yellow, fmt.Sprintf(" · %d pending", s.Pending)})
	}
	if s.problem != "" {
		return append(l, span{red, "  " + s.problem})
	}
	room := width - 2
	for _, part := range l {
		room -= ansi.StringWidth(part.text)
	}
	return append(l, span{faint, "  " + pathEnd(t.dirOf(name), room)})
}

// dirOf returns the directory of a session's first job that has one.
func (t *tree) dirOf(name string) string {
	for _, j := range t.byOwner[name] {
		if j.dir != "" {
			return j.dir
		}
	}
	return ""
}

// pathEnd cuts a path from the left, since its end says the most.
func pathEnd(path string, width int) string {
	excess := ansi.StringWidth(path) - width
	if excess <= 0 {
		return path
	}
	return ansi.TruncateLeft(path, excess+1, "…")
}

func (t *tree) foldMark(key string) string {
	if t.list.folded[key] && len(t.byOwner[key]) > 0 {
		return "+ "
	}
	return ""
}

func (t *tree) jobLine(r row, width, idWidth int) line {
	j := r.job
	status := statusOf(j)
	note := t.noteOn(j)
	columns := line{
		{status.style, " " + pad(status.text, statusWidth)},
		{plain, fmt.Sprintf(" %*s", timeWidth, j.elapsed())},
		{note.style, " " + pad(note.text, noteWidth)},
	}
	room := width - (statusWidth + timeWidth + noteWidth + len(columns))
	if besideID := room - idWidth - 1; besideID >= minLabelWidth {
		room = besideID
		columns = append(columns, span{faint, " " + j.id})
	}
	if besideDir := room - dirWidth - 1; besideDir >= minLabelWidth {
		room = besideDir
		columns = append(columns, span{faint, " " + pathEnd(j.dir, dirWidth)})
	}
	room = max(room, minLabelWidth)
	branch := truncate(r.branch, room/2)
	label := pad(t.foldMark(j.id)+j.label, min(room, maxLabelWidth)-ansi.StringWidth(branch))
	return append(line{{faint, branch}, {plain, label}}, columns...)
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
	own := codec.OrZero(t.state.sessions[j.id])
	switch {
	case j.dead != "":
		return span{red, "dead " + string(j.dead)}
	case j.kind == codec.DaemonKind && !j.status.Ended():
		return span{plain, cmp.Or(strings.TrimPrefix(j.url, "http://"), j.kind)}
	case t.state.isPending(j):
		return span{yellow, strings.TrimSuffix("pending, "+j.ending, ", ")}
	case t.state.isStale(j):
		return span{yellow, fmt.Sprint("of epoch ", j.epoch)}
	case own.problem != "":
		return span{red, own.problem}
	case own.Pending > 0:
		return span{yellow, fmt.Sprint(own.Pending, " pending for it")}
	case j.ending != "":
		return span{plain, j.ending}
	case j.runner == "":
		return span{plain, "in a pool"}
	case j.runner != t.state.sidecarOf(j.owner):
		return span{plain, "on " + j.runner}
	case j.kind == "task":
		return span{faint, "subagent"}
	}
	return span{}
}
