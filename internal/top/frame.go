package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/subjects"
)

// heights divides the rows between the header and the footer.
func (m *model) heights() (listHeight, paneHeight int) {
	const headerAndFooter = 3
	body := max(0, m.height-headerAndFooter-m.poolRows)
	switch m.zoom {
	case listOnly:
		listHeight = body
	case split:
		listHeight = body * 3 / 7
	case jobOnly:
	}
	return listHeight, body - listHeight
}

// pageSize is how many lines a page key moves.
func (m *model) pageSize() int {
	listHeight, paneHeight := m.heights()
	return max(1, cmp.Or(listHeight, paneHeight/2)-1)
}

// draw returns the whole screen.
func (m *model) draw(t *tree) string {
	pools := poolLines(m.state.pools)
	m.poolRows = len(pools)
	listHeight, paneHeight := m.heights()
	m.list.setHeight(listHeight)
	lines := slices.Concat(
		[]line{m.header(t)},
		pools,
		[]line{m.tabs(t)},
		withHeight(t.lines(m.list.visible(), m.width), listHeight),
		withHeight(m.pane.lines(m.selectedJob(), m.width, paneHeight), paneHeight),
		[]line{m.footer()},
	)
	var rendered []string
	for _, l := range lines[len(lines)-m.height:] { // a tiny window keeps the footer
		rendered = append(rendered, l.render(m.width))
	}
	return strings.Join(rendered, "\n")
}

func withHeight(lines []line, height int) []line {
	return append(lines, make([]line, height)...)[:height]
}

func (m *model) header(t *tree) line {
	title := span{bold, "jobcar top  "}
	if m.state.conn == nil {
		return line{title, {red, "waiting to connect: " + m.state.connProblem}}
	}
	summary := []string{plural(t.sessionCount, "session")}
	if m.state.conn.scope != subjects.Any {
		summary = []string{"this session only"}
	}
	summary = append(summary, counts{running: t.total.running, queued: t.total.queued}.words()...)
	return line{title, {plain, strings.Join(summary, " · ")}}
}

func (m *model) tabs(t *tree) line {
	pending := 0
	for _, s := range m.state.sessions {
		pending += s.Pending
	}
	names := [tabCount]string{
		overviewTab: "overview",
		allTab:      fmt.Sprintf("all (%d)", len(m.state.jobs)),
		daemonsTab:  fmt.Sprintf("daemons (%d)", t.total.daemons),
		pendingTab:  fmt.Sprintf("pending (%d)", pending),
		deadTab:     fmt.Sprintf("dead (%d)", m.state.deadLetters),
	}
	var l line
	for i, name := range names {
		l = append(l, span{faint, fmt.Sprintf(" %d %s ", i+1, name)})
	}
	l[m.list.tab].style = reverse
	return l
}

func (m *model) footer() line {
	const actions = "s stop  a adopt  A to me  q quit"
	switch {
	case m.confirming != nil: // the keys first, as the question may be cut
		return line{{reverse, " y/n "}, {bold, " " + m.confirming.question}}
	case m.status.text != "":
		return line{m.status}
	case m.zoom == listOnly:
		return line{{faint, "↑↓ select  ←→ fold  enter output and why  " + actions}}
	case m.zoom == split:
		return line{{faint, "↑↓ select  enter enlarge  esc close  " + actions}}
	default:
		return line{{faint, "↑↓ scroll  esc back  " + actions}}
	}
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
