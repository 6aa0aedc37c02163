package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/joblines"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
)

// StartGroup starts all of a group's jobs, or none. They are those of p.Jobs and then the
// given ones, in which a field that is left zero takes its default from p.
func (c *Client) StartGroup(ctx context.Context, p codec.GroupStartParams, jobs ...codec.StartParams) (*codec.GroupStartReply, error) {
	lines, err := codec.JobLinesOf(jobs...)
	if err != nil {
		return nil, err
	}
	if p.Jobs != "" && lines != "" {
		p.Jobs += "\n"
	}
	p.Jobs += lines
	return Call(ctx, c, codec.OpGroupStart, p)
}

// WaitGroup waits until a group is done, and gives handle each batch of its results, failures
// first, and of its members' messages. A batch is consumed once handle has returned nil. If the
// timeout passes first, the status that is returned is not Done.
func (c *Client) WaitGroup(ctx context.Context, name string, timeout time.Duration, handle func(*codec.GroupWaitReply) error) (codec.GroupStatus, error) {
	deadline := time.Now().Add(timeout)
	for {
		p := codec.GroupWaitParams{GroupRef: codec.GroupRef{Name: name}, TimeoutMS: new(max(0, time.Until(deadline).Milliseconds()))}
		var refusal error
		reply, err := Consume(ctx, c, codec.OpGroupWait, p, func(reply *codec.GroupWaitReply) error {
			if reply.DeliveryID != "" {
				refusal = handle(reply)
			}
			return refusal
		})
		if err != nil || refusal != nil {
			return codec.OrZero(reply).GroupStatus, err
		}
		if reply.TimedOut {
			reply.Done = false // its jobs may have ended, but another caller still has some results
			return reply.GroupStatus, nil
		}
		if !reply.More && (reply.Done || reply.DeliveryID == "") {
			return reply.GroupStatus, nil
		}
	}
}

// ShowGroup returns how far a group has got.
func (c *Client) ShowGroup(ctx context.Context, name string) (*codec.GroupStatus, error) {
	return Call(ctx, c, codec.OpGroupShow, codec.GroupRef{Name: name})
}

// StopGroup cancels the rest of a group, and returns when it is done. It consumes nothing.
func (c *Client) StopGroup(ctx context.Context, name string) (*codec.GroupStatus, error) {
	return Call(ctx, c, codec.OpGroupStop, codec.GroupRef{Name: name})
}

// Reject consumes a batch that was left with ErrManualAck, apart from the given jobs or
// messages. Those become dead letters, which Adopt brings back.
func (c *Client) Reject(ctx context.Context, deliveryID string, jobIDs ...string) (*codec.AckReply, error) {
	return Call(ctx, c, codec.OpAck, codec.AckParams{DeliveryID: deliveryID, Reject: jobIDs})
}

// completeGroup is complete for a group: it sends ahead what does not fit the request.
func (c *Client) completeGroup(ctx context.Context, r *protocol.GroupStartRequest) error {
	r.Holder = ids.RandomToken()
	r.Trace(os.Getenv(ids.TraceVariable))
	shared, err := c.attachShared(ctx, r.Caller, r.File, r.Files)
	if err != nil {
		return err
	}
	r.File = nil
	r.Files = shared.Files
	r.Attached = shared.Attached
	if err := c.attachFilesOfLines(ctx, r); err != nil {
		return err
	}
	if err := c.uploadStdin(ctx, &r.StartRequest); err != nil {
		return err
	}
	if inline, _ := c.uploadSizes(); len(r.Jobs) <= inline {
		return nil
	}
	part := protocol.UploadParams{Upload: ids.RandomToken(), Size: int64(len(r.Jobs)), Jobs: true}
	if err := c.sendPieces(ctx, part, strings.NewReader(string(r.Jobs))); err != nil {
		return err
	}
	r.Jobs = ""
	r.JobsUpload = part.Upload
	return nil
}

// attachShared returns a start that has only the given files, attached. Unless they are tiny
// they are uploaded, so that there is one copy of them however many jobs name them.
func (c *Client) attachShared(ctx context.Context, caller *protocol.Caller, paths []string, files []codec.InputFile) (*protocol.StartRequest, error) {
	const tiny = 4 << 10
	start := &protocol.StartRequest{StartParams: codec.StartParams{File: paths, Files: files}, Caller: caller}
	if err := c.attachFiles(ctx, start); err != nil {
		return nil, err
	}
	archive := start.Attached[protocol.FilesAttachment]
	if len(archive.Data) <= tiny {
		return start, nil
	}
	part := protocol.UploadParams{Upload: ids.RandomToken(), Size: archive.Size}
	start.Attach(protocol.FilesAttachment, protocol.Attachment{Size: archive.Size, Upload: part.Upload})
	return start, c.sendPieces(ctx, part, bytes.NewReader(archive.Data))
}

// attachFilesOfLines rewrites the lines that name files, which only the client can read. Each
// line keeps its number, and one that is bad is left for the sidecar to refuse.
func (c *Client) attachFilesOfLines(ctx context.Context, r *protocol.GroupStartRequest) error {
	attached := map[string]*protocol.StartRequest{} // by the JSON of the line's file and files
	var text strings.Builder
	written := 1
	for number, line := range joblines.Lines(r.Jobs) {
		text.WriteString(strings.Repeat("\n", number-written))
		written = number
		var fields map[string]json.RawMessage
		var own codec.StartParams
		if !strings.Contains(line, `"file`) || json.Unmarshal([]byte(line), &fields) != nil || json.Unmarshal([]byte(line), &own) != nil || own.File == nil && own.Files == nil {
			text.WriteString(line)
			continue
		}
		key := fmt.Sprintf("%s%s", fields["file"], fields["files"])
		if attached[key] == nil {
			start, err := c.attachShared(ctx, r.Caller, own.File, own.Files)
			if err != nil {
				return joblines.AtLine(number, err)
			}
			attached[key] = start
		}
		delete(fields, "file")
		maps.Copy(fields, map[string]json.RawMessage{"files": marshal.JSON.Encode(attached[key].Files), "attached": marshal.JSON.Encode(attached[key].Attached)})
		text.Write(marshal.JSON.Encode(fields))
	}
	if len(attached) > 0 {
		r.Jobs = codec.JobLines(text.String())
	}
	return nil
}
