package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bundle"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/protocol"
)

// uploadSizes returns the most bytes that go with a start, and in one piece of an upload.
func (c *Client) uploadSizes() (inline, piece int) {
	const maxPiece = 256 << 10
	room := math.MaxInt32
	if r, onBus := c.transport.(*natsTransport); onBus {
		room = bus.MaxBody(r.conn)
	}
	return protocol.InlineLimit(room), min(maxPiece, room/4*3)
}

// uploadStdin sends a large stdin ahead of its start, and leaves its name in p.
func (c *Client) uploadStdin(ctx context.Context, p *protocol.StartRequest) error {
	if inline, _ := c.uploadSizes(); len(p.StdinFile) <= inline {
		return nil
	}
	part := protocol.UploadParams{Upload: ids.RandomToken(), Size: int64(len(p.StdinFile)), Stdin: true}
	if err := c.sendPieces(ctx, part, strings.NewReader(p.StdinFile)); err != nil {
		return err
	}
	p.StdinFile = ""
	p.StdinUpload = part.Upload
	return nil
}

// attachFiles reads the files that a start names, and attaches them as one archive.
func (c *Client) attachFiles(ctx context.Context, p *protocol.StartRequest) error {
	uploaded := slices.ContainsFunc(p.Files, func(f codec.InputFile) bool { return f.Upload != "" })
	if len(p.File) == 0 && (len(p.Files) == 0 || uploaded) {
		return nil
	}
	if err := p.StartParams.Check(); err != nil { // the sidecar will not see the list
		return err
	}
	files := bundle.Bundle{Open: protocol.OpenerFrom(ctx)}
	for _, path := range p.File {
		if p.Caller != nil && !filepath.IsAbs(path) {
			path = filepath.Join(p.Caller.Dir, path)
		}
		if err := files.AddPath(path); err != nil {
			return err
		}
	}
	p.File = nil
	if !uploaded {
		for _, f := range p.Files {
			files.AddInline(f)
		}
		p.Files = nil
	}
	archive := files.Pack()
	defer func() { _ = archive.Close() }()
	return c.attach(ctx, p, protocol.FilesAttachment, archive, protocol.Attachment{Size: files.Size, Count: files.Count()})
}

// attach adds a body to a start: in the request if it is small, and else as an upload.
// a has its Size, which is at most its length, and its Count.
func (c *Client) attach(ctx context.Context, p *protocol.StartRequest, name string, body io.Reader, a protocol.Attachment) error {
	inline, _ := c.uploadSizes()
	buffered := bufio.NewReaderSize(body, inline+1)
	data, err := buffered.Peek(inline + 1)
	if errors.Is(err, io.EOF) {
		a.Data = data
		p.Attach(name, a)
		return nil
	}
	if err != nil {
		return err
	}
	a.Upload = ids.RandomToken()
	p.Attach(name, a)
	return c.sendPieces(ctx, protocol.UploadParams{Upload: a.Upload, Size: a.Size}, buffered)
}

// sendPieces uploads all of body.
func (c *Client) sendPieces(ctx context.Context, part protocol.UploadParams, body io.Reader) error {
	_, piece := c.uploadSizes()
	buffered := bufio.NewReaderSize(body, piece+1)
	for {
		data, err := buffered.Peek(piece + 1)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		part.More = len(data) > piece
		part.Data = data[:min(len(data), piece)]
		if _, err := Call(ctx, c, protocol.OpUpload, part); err != nil {
			return err
		}
		part.Offset += int64(len(part.Data))
		if !part.More {
			return nil
		}
		_, _ = buffered.Discard(piece) // it has just been peeked at
	}
}
