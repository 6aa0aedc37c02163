package server

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
)

// previewChars is how much of a text is left when the rest goes by reference.
const previewChars = 200

// fitReply returns a reply as it is if it has at most limit bytes. Otherwise the
// results and messages in it become pointers, which `read` follows in pieces.
func fitReply(format marshal.Format, limit int, reply any) any {
	const alwaysFits = codec.MaxBatchBytes * 3 / 2 // any batch fits in this, so it need not be encoded twice
	if limit >= alwaysFits || reply == nil || len(format.Encode(reply)) <= limit {
		return reply
	}
	switch r := reply.(type) {
	case *codec.Batch:
		r.Results = resultsByReference(r.Results)
		messagesByReference(r.Messages)
		r.Message = notice.Message(r.Items(), 0, r.Groups...)
	case *codec.Result:
		*r = byReference(*r)
	case *codec.StartReply:
		takenByReference(&r.Taken)
	case *codec.WaitReply:
		takenByReference(&r.Taken)
	case *codec.Snapshot:
		r.Results = resultsByReference(r.Results)
	case *codec.HubCancelReply:
		r.Results = resultsByReference(r.Results)
	case *codec.HubWaitReply:
		r.Results = resultsByReference(r.Results)
		messagesByReference(r.Messages)
	case *codec.GroupWaitReply:
		r.Results = resultsByReference(r.Results)
		messagesByReference(r.Messages)
	case *codec.HubSendReply:
		r.Text = screen.Head(r.Text, previewChars) // its caller has the rest
		if r.Reply != nil {
			r.Reply.Text = shorten(r.Reply.Text, notice.Scheme+r.Reply.ID)
		}
	}
	return reply
}

func takenByReference(t *codec.Taken) {
	if t.Result != nil {
		t.Result = new(byReference(*t.Result))
		t.OutputTail = &t.Result.OutputTail
	}
}

func resultsByReference(results []codec.Result) []codec.Result {
	results = slices.Clone(results)
	for i := range results {
		results[i] = byReference(results[i])
	}
	return results
}

func messagesByReference(messages []codec.Message) {
	for i, m := range messages {
		messages[i].Text = shorten(m.Text, notice.Scheme+m.ID)
	}
}

func shorten(text, pointer string) string {
	head := screen.Head(text, previewChars)
	if len(text) <= 2*len(head) {
		return text
	}
	return fmt.Sprintf("%s\n\nThe rest does not fit the server's max_payload. Full text: %s", head, pointer)
}

func byReference(r codec.Result) codec.Result {
	r.Result = shorten(r.Result, notice.Scheme+cmp.Or(r.NoticeID, r.JobID)+notice.TextSuffix)
	r.OutputTail = screen.Tail(r.OutputTail, previewChars)
	if len(r.Files) > 0 {
		r.FileCount = r.CountFiles()
		r.FilesURI = notice.FileScheme + r.JobID
		r.Files = []codec.File{}
	}
	if s := r.Structured; s != nil && len(s.Data) > previewChars && s.Kept {
		r.Structured = new(*s) // the inbox's cache has the same one
		r.Structured.Data = ""
		r.Structured.DataURI = notice.Scheme + r.JobID
		r.Structured.Size = len(s.Data)
	}
	return r
}
