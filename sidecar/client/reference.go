package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
)

// What is too large for one message travels by reference, in both directions.

// upload sends a large stdin ahead of its start, and leaves its name in p.
func (c *Client) upload(ctx context.Context, p *protocol.StartRequest) error {
	inline := 64 << 10
	piece := 256 << 10
	if r, onBus := c.transport.(*natsTransport); onBus {
		room := bus.MaxBody(r.conn)
		inline = min(inline, room/4)
		piece = min(piece, room*3/4)
	}
	if len(p.StdinFile) <= inline {
		return nil
	}
	part := protocol.UploadParams{Upload: ids.RandomToken(), Size: int64(len(p.StdinFile))}
	for part.Data = range slices.Chunk([]byte(p.StdinFile), piece) {
		if _, err := Call(ctx, c, protocol.OpUpload, part); err != nil {
			return err
		}
		part.Offset += int64(len(part.Data))
	}
	p.StdinFile = ""
	p.StdinUpload = part.Upload
	return nil
}

// fetch fills in the data and images that a reply only refers to. One that has
// gone with its runner says so, and does not hold up the result.
func (c *Client) fetch(ctx context.Context, reply any) error {
	carrier, ok := reply.(interface{ Carried() []codec.Result })
	if !ok {
		return nil
	}
	var cancelled error
	get := func(uri string) ([]byte, string) {
		var data bytes.Buffer
		if err := c.Read(ctx, uri, &data); err != nil {
			cancelled = context.Cause(ctx)
			return nil, err.Error()
		}
		return data.Bytes(), ""
	}
	for _, r := range carrier.Carried() {
		if s := r.Structured; s != nil && s.DataURI != "" {
			if data, failure := get(s.DataURI); json.Valid(data) {
				s.Data = codec.RawJSON(data)
			} else {
				s.DataError = cmp.Or(failure, "what was fetched is not JSON")
			}
		}
		for i := range r.Images {
			r.Images[i].Data, r.Images[i].DataError = get(r.Images[i].DataURI)
		}
	}
	if batch, ok := reply.(*codec.Batch); ok && batch.Message != nil {
		notice.Attach(batch.Message, batch.Results)
	}
	return cancelled
}
