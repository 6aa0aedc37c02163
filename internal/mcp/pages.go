package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Output and artifacts come in pages, so that following next_offset loses nothing.

// cutPage cuts the end off a page until it fits in a reply, and moves next back by
// as much. It returns a note if more follows.
func (s *server) cutPage(tool string, content *string, next *int64, size int64) string {
	const otherFields = 150
	room := s.MaxChars - noteChars - otherFields
	page := []byte(*content)
	for need := len(marshal.JSON.Encode(*content)); need > room; need = len(marshal.JSON.Encode(string(page))) {
		page = page[:screen.WholeRunes(page[:min(len(page)-1, len(page)*room/need)])]
	}
	*next -= int64(len(*content) - len(page))
	*content = string(page)
	if *next >= size {
		return ""
	}
	return fmt.Sprintf("%d more bytes follow; call %s%s with offset %d.", size-*next, s.ToolPrefix, tool, *next)
}

func output(ctx context.Context, c *call, params codec.OutputParams) error {
	params.MaxBytes = min(cmp.Or(params.MaxBytes, int64(c.MaxChars)), int64(c.MaxChars))
	page, err := client.Call(ctx, c.sidecar, codec.OpOutput, params)
	if err != nil {
		return err
	}
	return c.answer(ctx, reply{body: page, note: c.cutPage("job_output", &page.Content, &page.NextOffset, page.Size)})
}

func read(ctx context.Context, c *call, params codec.ReadParams) error {
	if strings.HasPrefix(params.URI, notice.ImageScheme) {
		var data bytes.Buffer
		if err := c.sidecar.Read(ctx, params.URI, &data); err != nil {
			return err
		}
		size := int64(data.Len())
		image := codec.Image{Data: data.Bytes(), MIMEType: http.DetectContentType(data.Bytes())}
		return c.answer(ctx, reply{body: &codec.Text{Size: size, NextOffset: size}, images: []codec.Image{image}})
	}
	page, err := client.Call(ctx, c.sidecar, codec.OpRead, params)
	if err != nil {
		return err
	}
	return c.answer(ctx, reply{body: page, note: c.cutPage("read", &page.Content, &page.NextOffset, page.Size)})
}

func (s *server) addResources(mcpServer *sdk.Server) {
	mcpServer.AddResource(&sdk.Resource{Name: "agents", URI: notice.HistoryScheme, Description: "This conversation's agents"}, s.readResource)
	mcpServer.AddResourceTemplate(&sdk.ResourceTemplate{
		Name: "result", URITemplate: notice.Scheme + "{+id}", Description: "A job's structured output, else its text; add ?q=.a.b for one field",
	}, s.readResource)
	mcpServer.AddResourceTemplate(&sdk.ResourceTemplate{
		Name: "history", URITemplate: notice.HistoryScheme + "{+id}", Description: "An agent's transcript",
	}, s.readResource)
}

func (s *server) readResource(ctx context.Context, request *sdk.ReadResourceRequest) (*sdk.ReadResourceResult, error) {
	sidecar, err := s.connect(ctx, harness.Conversation{})
	if err != nil {
		return nil, err
	}
	defer sidecar.Close()
	page, err := client.Call(ctx, sidecar, codec.OpRead, codec.ReadParams{URI: request.Params.URI})
	if codec.NotFound.Is(err) {
		return nil, sdk.ResourceNotFoundError(request.Params.URI)
	} else if err != nil {
		return nil, err
	}
	if note := s.cutPage("read", &page.Content, &page.NextOffset, page.Size); note != "" {
		page.Content += "\n[" + note + "]"
	}
	return &sdk.ReadResourceResult{
		Cacheable: sdk.Cacheable{CacheScope: "private"},
		Contents:  []*sdk.ResourceContents{{Text: page.Content, MIMEType: "text/plain"}},
	}, nil
}
