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
	messageField = "message" // a batch's results over again
)

// maxImageBytes bounds the images that come unasked with a reply.
const maxImageBytes = 3 << 20

// reply is what a tool answers.
type reply struct {
	body   any
	note   string
	images []codec.Image
	rider  *codec.AsyncResult
	// withheld leaves out the batch in body, which the model gets another way.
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
	if r.rider != nil { // in both, since clients show a model one or the other
		fields[noticeField] = r.rider.Content.Text
		result.Content = append(result.Content, &sdk.TextContent{Text: r.rider.Content.Text})
	}
	for _, image := range r.images {
		result.Content = append(result.Content, &sdk.ImageContent{Data: image.Data, MIMEType: image.MIMEType})
	}
	return result, r.rider != nil || fields["delivery_id"] != nil
}

// detach takes images out of the results, and leaves large data to its pointer.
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
				s.Data, s.Size, s.DataURI = "", len(s.Data), notice.Scheme+result.JobID
				r.note += fmt.Sprintf(" %sread gives the data at %s, and one field with ?q=.field.", cfg.ToolPrefix, s.DataURI)
			}
		}
	}
	if r.rider != nil {
		show(r.rider.Content.Images)
	}
}
