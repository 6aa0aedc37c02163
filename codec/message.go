package codec

import (
	"cmp"
	"encoding/json"
)

// Message is text from one session to another.
type Message struct {
	ID string `json:"id"`
	Sender
	Text string `json:"text"`
}

// Sender says who sent a message. The sending sidecar fills it in, so a sender cannot forge it.
type Sender struct {
	From    string  `json:"from"`       // a session; a job's own is named by its id
	Epoch   uint64  `json:"from_epoch"` // its conversation, to which replies go
	AgentID *string `json:"agent_id"`   // that job's agent id
	ReplyTo *string `json:"reply_to"`   // the id of the message that this answers
}

// Items returns a batch's events, results and messages as one list, in the form in which
// they are stored. A message is a Result with a Sender, and an event is one with an Event.
// JobID is each item's own id.
func (b *Batch) Items() []Result {
	items := []Result{}
	for _, e := range b.Events {
		items = append(items, Result{JobID: e.ID, Status: Running, Label: e.Label, Result: e.Text, Event: &EventOrigin{JobID: e.JobID, Kind: e.Event, Offset: e.Offset}})
	}
	for _, r := range b.Results {
		r.JobID = cmp.Or(r.NoticeID, r.JobID)
		items = append(items, r)
	}
	for _, m := range b.Messages {
		items = append(items, Result{JobID: m.ID, Status: Completed, Result: m.Text, Sender: &m.Sender})
	}
	return items
}

// Carried returns the results in the batch.
func (b *Batch) Carried() []Result { return b.Results }

// SetItems is the reverse of Items.
func (b *Batch) SetItems(items []Result) {
	b.Results = []Result{}
	b.Messages = []Message{}
	b.Events = []Event{}
	for _, item := range items {
		switch {
		case item.Event != nil:
			b.Events = append(b.Events, Event{
				ID: item.JobID, JobID: item.Event.JobID, Event: item.Event.Kind, Text: item.Result, Label: item.Label, Offset: item.Event.Offset,
			})
		case item.Sender != nil:
			b.Messages = append(b.Messages, Message{ID: item.JobID, Sender: *item.Sender, Text: item.Result})
		default:
			item.JobID = item.About()
			b.Results = append(b.Results, item)
		}
	}
}

// AsyncResult is a batch as one message of a conversation.
type AsyncResult struct {
	Role        string       `json:"role"`
	CustomType  string       `json:"customType"`
	Display     bool         `json:"display"`
	Attribution string       `json:"attribution"`
	Content     Content      `json:"content"`
	Details     AsyncDetails `json:"details"`
}

// Content is a notice and its images. In JSON it is a string, or with images a
// list of blocks: the text, and then one for each image.
type Content struct {
	Text   string  `json:"text"`
	Images []Image `json:"images,omitempty"`
}

type block struct {
	Type     string `json:"type"`
	Text     string `json:"text,omitempty"`
	Data     []byte `json:"data,omitempty"`
	MIMEType string `json:"mimeType,omitempty"`
	DataURI  string `json:"data_uri,omitempty"`
}

// MarshalJSON writes a string or blocks.
func (c Content) MarshalJSON() ([]byte, error) {
	if len(c.Images) == 0 {
		return encodeJSON(c.Text)
	}
	blocks := []block{{Type: "text", Text: c.Text}}
	for _, image := range c.Images {
		blocks = append(blocks, block{Type: "image", Data: image.Data, MIMEType: image.MIMEType, DataURI: image.DataURI})
	}
	return encodeJSON(blocks)
}

// UnmarshalJSON reads a string or blocks.
func (c *Content) UnmarshalJSON(text []byte) error {
	var blocks []block
	if json.Unmarshal(text, &blocks) != nil {
		return json.Unmarshal(text, &c.Text)
	}
	for _, b := range blocks {
		c.Text += b.Text
		if b.Type == "image" {
			c.Images = append(c.Images, Image{MIMEType: b.MIMEType, DataURI: b.DataURI, Data: b.Data})
		}
	}
	return nil
}

// AsyncDetails is what a harness shows of an AsyncResult.
type AsyncDetails struct {
	Jobs []AsyncJob `json:"jobs"`
}

// AsyncJob is one job of an AsyncResult.
type AsyncJob struct {
	JobID      string      `json:"jobId"`
	Type       string      `json:"type"`
	Label      string      `json:"label"`
	DurationMS int64       `json:"durationMs"`
	AgentID    string      `json:"agentId,omitempty"`
	Schema     *Structured `json:"schema,omitempty"`
}
