package mcp

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/internal/shown"
	"github.com/jobcar/jobcar/sidecar/client"
)

const (
	// maxLatestBytes is how much job_output shows when it is given no offset.
	maxLatestBytes = 12_000
	// maxNewBytes is how much new output a wait shows when it times out.
	maxNewBytes = 4_000
	noOutput    = "(no output)"
)

// visible returns output as a model is shown it.
func visible(output string) string { return notice.Escape(screen.Render([]byte(output))) }

func output(ctx context.Context, c *call, params codec.OutputParams) error {
	show := c.latestOutput
	if params.Grep != "" || params.Around != 0 || params.Lines != nil || params.Screen {
		show = c.selectedOutput
	} else if _, given := c.args["offset"]; given {
		show = c.outputPage
	}
	r, err := show(ctx, params)
	if err != nil {
		return err
	}
	return c.answer(ctx, r)
}

// outputPage shows the output from an offset.
func (c *call) outputPage(ctx context.Context, params codec.OutputParams) (reply, error) {
	room := int64(c.pageRoom())
	params.MaxBytes = min(cmp.Or(params.MaxBytes, room), room)
	page, err := client.Call(ctx, c.sidecar, codec.OpOutput, params)
	if err != nil {
		return reply{}, err
	}
	text, cut := c.cutPage(page.Content, visible)
	place := pagePlace{NextOffset: page.NextOffset - cut, Size: page.Size}
	r := pageReply(text, noOutput)
	r.note = c.moreNote("job_output", place)
	if page.Offset > params.Offset {
		place.Offset = page.Offset
		r.note += " What came before offset was discarded."
	}
	r.body = place
	r.looks = []shown.Look{{JobID: page.JobID, Offset: place.NextOffset}}
	return r, nil
}

// latestOutput shows the end of the output.
func (c *call) latestOutput(ctx context.Context, params codec.OutputParams) (reply, error) {
	page, err := c.tail(ctx, params.JobRef, 0, min(cmp.Or(params.MaxBytes, maxLatestBytes), int64(c.pageRoom())))
	if err != nil {
		return reply{}, err
	}
	r := pageReply(notice.Shorten(visible(page.Content), c.pageRoom()), noOutput)
	if start := startOf(page); start > 0 {
		r.body = pagePlace{Offset: start, NextOffset: page.NextOffset, Size: page.Size}
		r.note = "This is the end; use grep or offset for the rest."
	}
	r.looks = []shown.Look{{JobID: page.JobID, Offset: page.NextOffset}}
	return r, nil
}

// lineNumber matches what a search puts before each line.
var lineNumber = regexp.MustCompile(`(?m)^\d+: `)

// selectedOutput shows the lines that match, the last lines, or the screen.
func (c *call) selectedOutput(ctx context.Context, params codec.OutputParams) (reply, error) {
	room := int64(c.pageRoom())
	params.MaxBytes = min(cmp.Or(params.MaxBytes, room), room)
	page, err := client.Call(ctx, c.sidecar, codec.OpOutput, params)
	if err != nil {
		return reply{}, err
	}
	text := notice.Shorten(visible(page.Content), c.pageRoom())
	if params.Grep == "" {
		r := pageReply(text, noOutput)
		r.looks = []shown.Look{{JobID: page.JobID, Offset: page.Size}}
		return r, nil
	}
	r := pageReply(text, "(no line matches)")
	r.looks = []shown.Look{{JobID: page.JobID, Excerpt: shown.Excerpt{Text: lineNumber.ReplaceAllString(page.Content, ""), End: page.NextOffset}}}
	return r, nil
}

func startOf(page *codec.Output) int64 { return page.NextOffset - int64(len(page.Content)) }

// tail returns a job's output from an offset, or its last limit bytes if there are more.
// Those start at a whole line, if there is one.
func (c *call) tail(ctx context.Context, job codec.JobRef, from, limit int64) (*codec.Output, error) {
	params := codec.OutputParams{JobRef: job, Offset: from, MaxBytes: limit}
	page, err := client.Call(ctx, c.sidecar, codec.OpOutput, params)
	if err != nil || page.Size-startOf(page) <= limit {
		return page, err
	}
	params.Offset = page.Size - limit
	if page, err = client.Call(ctx, c.sidecar, codec.OpOutput, params); err != nil {
		return nil, err
	}
	if _, rest, _ := strings.Cut(page.Content, "\n"); strings.TrimSpace(rest) != "" {
		page.Content = rest
	}
	for page.Content != "" && !utf8.RuneStart(page.Content[0]) {
		page.Content = page.Content[1:]
	}
	return page, nil
}

// addNewOutput adds to a reply the last of what a running job has printed since the model
// last looked. The reply stands without it, so a failure is only noted there.
func (c *call) addNewOutput(ctx context.Context, r *reply, job codec.Job, limit int64) {
	position, err := c.reader().Position(job.ID)
	var page *codec.Output
	if err == nil {
		page, err = c.tail(ctx, codec.JobRef{JobID: job.ID}, position.Offset, min(limit, int64(c.pageRoom()/2)))
	}
	if err != nil {
		r.note += fmt.Sprintf(" The output of %s could not be read: %.200s.", job.ID, err)
		return
	}
	if page.Content == "" {
		return
	}
	text := screen.Render([]byte(page.Content))
	if skipped := startOf(page) - position.Offset; skipped > 0 {
		text = fmt.Sprintf("[… %d bytes omitted, from offset %d …]\n%s", skipped, position.Offset, text)
	}
	if lastLine := strings.LastIndexByte(page.Content, '\n') + 1; lastLine < len(page.Content) {
		c.withdrawPrompt(ctx, job, startOf(page)+int64(lastLine))
	}
	if r.outputs == nil {
		r.outputs = map[string]string{}
	}
	r.outputs[job.ID] = text
	r.looks = append(r.looks, shown.Look{JobID: job.ID, Offset: page.NextOffset})
}
