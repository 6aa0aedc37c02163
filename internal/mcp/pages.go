package mcp

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery/notice"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// Output and artifacts come in pages, so that following next_offset loses nothing.

// pagePlace follows a page, unless that is the whole text.
type pagePlace struct {
	// Offset is where the page starts, if that is not where the model asked.
	Offset     int64 `json:"offset,omitempty"`
	NextOffset int64 `json:"next_offset"`
	Size       int64 `json:"size"`
}

// pageRoom returns how many bytes of text fit in a reply.
func (s *server) pageRoom() int { return s.MaxChars - noteChars }

// cutPage returns as much of the start of content as fits in a reply, once it has been
// passed through show. It also returns how many bytes of content were left out.
func (s *server) cutPage(content string, show func(string) string) (text string, cut int64) {
	page := content
	for text = show(page); len(text) > s.pageRoom(); text = show(page) {
		page = page[:screen.WholeRunes([]byte(page[:len(page)*s.pageRoom()/len(text)]))]
	}
	return text, int64(len(content) - len(page))
}

// moreNote says how to get the page after this one, if there is any.
func (s *server) moreNote(tool string, place pagePlace) string {
	if place.NextOffset >= place.Size {
		return ""
	}
	return fmt.Sprintf("%d more bytes follow; call %s%s with offset %d.", place.Size-place.NextOffset, s.ToolPrefix, tool, place.NextOffset)
}

// pageReply returns a reply that starts with text. Models' APIs refuse a blank block, so
// ifBlank stands in for one.
func pageReply(text, ifBlank string) reply {
	if strings.TrimSpace(text) == "" {
		text = ifBlank
	}
	return reply{page: &text}
}

// artifactPage returns the part of an artifact that fits in a reply.
func (s *server) artifactPage(page *codec.Text) (string, pagePlace) {
	if data := page.Data; len(data) > 0 { // it is part of a file
		if page.NextOffset < page.Size {
			data = data[:screen.WholeRunes(data)]
		}
		if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
			return fmt.Sprintf("(%d bytes that are not text; %sjob_fetch writes them to a file)", page.Size, s.ToolPrefix), pagePlace{NextOffset: page.Size, Size: page.Size}
		}
		page = &codec.Text{Content: string(data), Size: page.Size, NextOffset: page.NextOffset - int64(len(page.Data)-len(data))}
	}
	text, cut := s.cutPage(page.Content, func(text string) string { return text })
	return text, pagePlace{NextOffset: page.NextOffset - cut, Size: page.Size}
}

func read(ctx context.Context, c *call, params codec.ReadParams) error {
	if strings.HasPrefix(params.URI, notice.ImageScheme) {
		var data bytes.Buffer
		if err := c.sidecar.Read(ctx, params.URI, &data); err != nil {
			return err
		}
		image := codec.Image{Data: data.Bytes(), MIMEType: http.DetectContentType(data.Bytes())}
		return c.answer(ctx, reply{body: map[string]int{"size": data.Len()}, images: []codec.Image{image}})
	}
	page, err := client.Call(ctx, c.sidecar, codec.OpRead, params)
	if err != nil {
		return err
	}
	text, place := c.artifactPage(page)
	r := pageReply(text, "(empty)")
	if r.note = c.moreNote("read", place); r.note != "" || params.Offset > 0 {
		r.body = place
	}
	return c.answer(ctx, r)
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
	text, place := s.artifactPage(page)
	if note := s.moreNote("read", place); note != "" {
		text += "\n[" + note + "]"
	}
	return &sdk.ReadResourceResult{
		Cacheable: sdk.Cacheable{CacheScope: "private"},
		Contents:  []*sdk.ResourceContents{{Text: text, MIMEType: "text/plain"}},
	}, nil
}
