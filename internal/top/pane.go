package top

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clipperhouse/displaywidth"
)

// pane shows the selected job: its command, its history, and the end of its output.
func (v *view) pane(width, height int) []line {
	j, d := v.board.jobs[v.selected], v.detail
	if height == 0 {
		return nil
	} else if j == nil {
		return []line{rule("select a job to see its output and why", width)}
	}
	title := []string{j.id, string(j.status), j.ending, j.url}
	if j.restarts > 0 {
		title = append(title, counted(j.restarts, "restart"))
	}
	lines := []line{rule(strings.Join(slices.DeleteFunc(append(title, j.label), func(s string) bool { return s == "" }), " · "), width)}
	if j.command != "" {
		lines = append(lines, line{{faint, "$ "}, {plain, j.command}})
	}
	for _, step := range d.steps[max(0, len(d.steps)-max(1, height/2-1)):] {
		lines = append(lines, line{{faint, time.UnixMilli(step.At).Format("15:04:05 ")}, {bold, fmt.Sprintf("%-10s", step.Event)}, {plain, step.Detail}})
	}
	if d.whyErr != nil {
		lines = append(lines, line{{red, "why: " + d.whyErr.Error()}})
	}
	output, heading := d.output, "output"
	switch {
	case d.outputErr == nil:
	case j.tail != "":
		output, heading = j.tail, "output, from its dead letter"
	default:
		heading = "output: " + d.outputErr.Error()
	}
	rows, room := wrap(output, width), max(0, height-len(lines)-1)
	if v.back = min(v.back, max(0, len(rows)-room)); v.back > 0 {
		heading += ", " + counted(v.back, "line") + " before its end"
	}
	lines = append(lines, rule(heading, width))
	for _, text := range rows[max(0, len(rows)-v.back-room) : len(rows)-v.back] {
		lines = append(lines, line{{plain, text}})
	}
	return lines
}

func rule(title string, width int) line {
	title = cut(" "+title+" ", width-2)
	return line{{faint, "──"}, {bold, title}, {faint, strings.Repeat("─", max(0, width-2-displaywidth.String(title)))}}
}
