package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
)

// pane shows the selected job: its command, its history, and the end of its output.
type pane struct {
	detail       *detail
	scrolledBack int // rows from the end of the output
}

func (p *pane) lines(j *job, width, height int) []line {
	if height == 0 {
		return nil
	}
	if j == nil {
		return []line{divider("select a job to see its output and why", width)}
	}
	lines := []line{divider(titleOf(j), width)}
	if j.command != "" {
		lines = append(lines, line{{faint, "$ "}, {plain, j.command}})
	}
	if j.dir != "" {
		lines = append(lines, line{{faint, "in "}, {plain, pathEnd(j.dir, width-3)}})
	}
	lines = append(lines, p.historyLines(max(1, height/2-1))...)
	return append(lines, p.outputLines(j, width, height-len(lines))...)
}

func titleOf(j *job) string {
	parts := []string{j.id, string(j.status), j.ending, j.url}
	if j.restarts > 0 {
		parts = append(parts, plural(j.restarts, "restart"))
	}
	parts = append(parts, j.label)
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " · ")
}

func (p *pane) historyLines(maxSteps int) (lines []line) {
	steps := p.detail.steps
	for _, step := range steps[max(0, len(steps)-maxSteps):] {
		at := time.UnixMilli(step.At).Format("15:04:05 ")
		lines = append(lines, line{{faint, at}, {bold, fmt.Sprintf("%-10s", step.Event)}, {plain, step.Detail}})
	}
	if waiting := p.detail.waiting; waiting != nil {
		lines = append(lines, line{{faint, "now      "}, {bold, "waiting   "}, {yellow, waiting.Detail}})
	}
	if err := p.detail.historyErr; err != nil {
		lines = append(lines, line{{red, "why: " + err.Error()}})
	}
	return lines
}

func (p *pane) outputLines(j *job, width, height int) []line {
	output := p.detail.output
	title := "output"
	switch err := p.detail.outputErr; {
	case err != nil && j.deadOutput != "":
		output = j.deadOutput
		title = "output, from its dead letter"
	case err != nil:
		title = "output: " + err.Error()
	}
	rows := wrap(output, width)
	room := max(0, height-1)
	p.scrolledBack = min(p.scrolledBack, max(0, len(rows)-room))
	if p.scrolledBack > 0 {
		title += ", " + plural(p.scrolledBack, "line") + " before its end"
	}
	lines := []line{divider(title, width)}
	end := len(rows) - p.scrolledBack
	for _, text := range rows[max(0, end-room):end] {
		lines = append(lines, line{{plain, text}})
	}
	return lines
}

func divider(title string, width int) line {
	title = truncate(" "+title+" ", width-2)
	rest := strings.Repeat("─", max(0, width-2-ansi.StringWidth(title)))
	return line{{faint, "──"}, {bold, title}, {faint, rest}}
}
