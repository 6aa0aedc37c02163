package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/marshal"
)

// Fields that a tool adds to an operation's reply, and one that it drops.
const (
	noteField    = "note"
	noticeField  = "notice"
	messageField = "message" // it repeats a batch's results
)

// maxImageBytes bounds the images that are attached to a reply without being asked for.
const maxImageBytes = 3 << 20

// reply is what a tool answers.
type reply struct {
	body   any
	note   string
	images []codec.Image
	// piggyback is other results, which were ready when the reply was sent.
	piggyback *codec.AsyncResult
	// withheld leaves out the batch in body, because a hook is delivering it.
	withheld bool
}

// result fits the reply into a model's context. It reports whether there is
// anything in it to acknowledge.
func (r reply) result(cfg Config) (result *sdk.CallToolResult, offers bool) {
	if !r.withheld {
		r.detach(cfg)
	}
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(marshal.JSON.Encode(r.body)))
	decoder.UseNumber()
	_ = decoder.Decode(&fields) // it was just encoded
	delete(fields, messageField)
	if r.withheld {
		fields["results"] = []any{}
		r.note = "What is ready comes to you as a message."
		maps.DeleteFunc(fields, func(name string, _ any) bool {
			return name == "messages" || name == "delivery_id" || name == "redelivered"
		})
	}
	fields, cuts := fit(fields, cfg)
	if note := strings.TrimSpace(r.note + cuts); note != "" {
		fields[noteField] = note
	}

	result = &sdk.CallToolResult{StructuredContent: fields, Content: []sdk.Content{&sdk.TextContent{Text: string(marshal.JSON.Encode(fields))}}}
	if r.piggyback != nil { // in both forms, since a client shows the model only one
		fields[noticeField] = r.piggyback.Content.Text
		result.Content = append(result.Content, &sdk.TextContent{Text: r.piggyback.Content.Text})
	}
	for _, image := range r.images {
		result.Content = append(result.Content, &sdk.ImageContent{Data: image.Data, MIMEType: image.MIMEType})
	}
	return result, r.piggyback != nil || fields["delivery_id"] != nil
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
	if carrier, ok := r.body.(interface{ Carried() []codec.Result }); ok {
		results := carrier.Carried()
		for _, result := range results {
			show(result.Images)
			if s := result.Structured; s != nil && len(s.Data) > cfg.MaxChars/2/len(results) {
				s.Size = len(s.Data)
				s.Data = ""
				s.DataURI = notice.Scheme + result.JobID
				r.note += fmt.Sprintf(" %sread gives the data at %s, and one field with ?q=.field.", cfg.ToolPrefix, s.DataURI)
			}
		}
	}
	if r.piggyback != nil {
		show(r.piggyback.Content.Images)
	}
}
