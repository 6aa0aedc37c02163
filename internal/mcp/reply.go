package mcp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/shown"
)

// Fields that a tool adds to an operation's reply.
const (
	noteField = "note"
	// outputField holds a job's output while the reply is fitted. It then becomes a text
	// block, where it needs no JSON escapes.
	outputField = "output"
)

// maxImageBytes bounds the images that are attached to a reply without being asked for.
const maxImageBytes = 3 << 20

// reply is what a tool answers. It becomes blocks of text, and has no structured
// content, which would say everything twice.
type reply struct {
	body any
	// page, if set, is the first block. The fields of body, if it has any, follow it.
	page *string
	// outputs is what running jobs have printed since the model last looked, by job id.
	outputs map[string]string
	// looks is what the reply shows of jobs' output.
	looks  []shown.Look
	note   string
	images []codec.Image
	// piggyback is other results, which were ready when the reply was sent.
	piggyback *codec.Batch
	// withheld leaves out the batch in body, because a hook is delivering it.
	withheld bool
}

// deliveryID returns the id that acknowledges the results in the body, or "".
func (r reply) deliveryID() string {
	if offer, ok := r.body.(interface{ Delivery() string }); ok {
		return offer.Delivery()
	}
	return ""
}

// notice returns the message of the results that ride on the reply, or nil.
func (r reply) notice() *codec.AsyncResult { return codec.OrZero(r.piggyback).Message }

// offers reports whether there is anything in the reply to acknowledge.
func (r reply) offers() bool { return r.notice() != nil || r.deliveryID() != "" && !r.withheld }

// allLooks returns what the reply shows of jobs' output, in its events too.
func (r reply) allLooks() []shown.Look {
	events := codec.OrZero(r.piggyback).Events
	switch body := r.body.(type) {
	case *codec.Batch:
		events = body.Events
	case *codec.HubWaitReply:
		events = slices.Concat(body.Events, events)
	}
	return slices.Concat(r.looks, shown.LooksOf(events))
}

// result fits the reply into a model's context.
func (r reply) result(cfg Config) *sdk.CallToolResult {
	if !r.withheld {
		r.detach(cfg)
	}
	fields := leanFields(r.body)
	r.markResults(fields)
	for _, job := range jobsIn(fields) {
		if text := r.outputs[fmt.Sprint(job["job_id"])]; text != "" {
			job[outputField] = text
		}
	}
	if r.withheld {
		r.note = "What is ready comes to you as a message."
		maps.DeleteFunc(fields, func(name string, _ any) bool {
			return name == "results" || name == "messages" || name == "events" || name == "redelivered"
		})
	}
	fields, cuts := fit(fields, cfg)
	if note := strings.TrimSpace(r.note + cuts); note != "" {
		fields[noteField] = note
	}

	var texts []string
	if r.page != nil {
		texts = append(texts, *r.page)
	}
	outputs := takeOutputs(fields)
	if r.page == nil || len(fields) > 0 {
		texts = append(texts, string(marshal.JSON.Encode(fields)))
	}
	texts = append(texts, outputs...)
	if message := r.notice(); message != nil {
		texts = append(texts, message.Content.Text)
	}
	result := &sdk.CallToolResult{}
	for _, text := range texts {
		result.Content = append(result.Content, &sdk.TextContent{Text: text})
	}
	for _, image := range r.images {
		result.Content = append(result.Content, &sdk.ImageContent{Data: image.Data, MIMEType: image.MIMEType})
	}
	return result
}

// results returns those in the body.
func (r reply) results() []codec.Result {
	if carrier, ok := r.body.(interface{ Carried() []codec.Result }); ok {
		return carrier.Carried()
	}
	return nil
}

// markResults puts each result in place of its text, so that fit can cut that with the failure first.
func (r reply) markResults(fields map[string]any) {
	places := []map[string]any{fields}
	if list, found := fields["results"]; found {
		places = objects(list)
	}
	for i, result := range r.results() {
		places[i][outputField] = result
	}
}

// jobsIn returns the fields of a reply, and then those of each job or result in its lists.
func jobsIn(fields map[string]any) []map[string]any {
	jobs := []map[string]any{fields}
	jobs = append(jobs, objects(fields["results"])...)
	return append(jobs, objects(fields["jobs"])...)
}

// takeOutputs removes the jobs' output from fields, and returns it as texts. That of a
// job in a list has a heading.
func takeOutputs(fields map[string]any) (texts []string) {
	for i, job := range jobsIn(fields) {
		text, _ := job[outputField].(string)
		delete(job, outputField)
		if strings.TrimSpace(text) == "" { // models' APIs refuse a blank block
			continue
		}
		text = notice.Escape(text)
		if i > 0 {
			text = fmt.Sprintf("── Job %s ──\n%s", job["job_id"], text)
		}
		texts = append(texts, text)
	}
	return texts
}

// detach moves the images in the reply's results to r.images, and replaces large
// structured output with its pointer.
func (r *reply) detach(cfg Config) {
	room := maxImageBytes
	show := func(images []codec.Image) {
		for i, image := range images {
			images[i].Data = nil
			if len(image.Data) > room {
				r.note += fmt.Sprintf(" %sread shows the image %s.", cfg.ToolPrefix, image.DataURI)
			} else if len(image.Data) > 0 {
				r.images = append(r.images, image)
				room -= len(image.Data)
			}
		}
	}
	results := r.results()
	for _, result := range results {
		show(result.Images)
		if s := result.Structured; s != nil && len(s.Data) > cfg.MaxChars/2/len(results) {
			s.Size = len(s.Data)
			s.Data = ""
			s.DataURI = notice.Scheme + result.JobID
			r.note += fmt.Sprintf(" %sread gives the data at %s, and one field with ?q=.field.", cfg.ToolPrefix, s.DataURI)
		}
	}
	if message := r.notice(); message != nil {
		show(message.Content.Images)
	}
}
