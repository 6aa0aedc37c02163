package mcp

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"
)

// scripted is a connection whose next message and write error a test sets.
type scripted struct {
	sdk.Connection
	next   jsonrpc.Message
	broken error
}

func (s *scripted) Read(context.Context) (jsonrpc.Message, error) { return s.next, nil }
func (s *scripted) Write(context.Context, jsonrpc.Message) error  { return s.broken }

func TestOutcomes(t *testing.T) {
	for name, test := range map[string]struct {
		steps    []string
		received bool
	}{
		"written":                         {[]string{"write"}, true},
		"written, and the client leaves":  {[]string{"write", "end"}, true},
		"written, and the client goes on": {[]string{"write", "call", "cancel"}, true},
		"cancelled first":                 {[]string{"cancel", "write"}, false},
		"cancelled as the reply crosses":  {[]string{"write", "cancel"}, false},
		"another call passes it":          {[]string{"call", "cancel", "write"}, false},
		"the write fails":                 {[]string{"break", "write"}, false},
		"never written":                   {[]string{"end"}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn := &scripted{}
				transport := newOutcomes(nil)
				transport.Connection = conn
				read := func(text string) *jsonrpc.Request {
					conn.next, _ = jsonrpc.DecodeMessage([]byte(`{"jsonrpc":"2.0",` + text + `}`))
					_, _ = transport.Read(t.Context())
					return conn.next.(*jsonrpc.Request)
				}
				request := read(`"id":1,"method":"tools/call"`)
				await := transport.of(request.Extra.(*sdk.RequestExtra))
				for _, step := range test.steps {
					map[string]func(){
						"write":  func() { _ = transport.Write(t.Context(), &jsonrpc.Response{ID: request.ID}) },
						"cancel": func() { read(`"method":"notifications/cancelled","params":{"requestId":1}`) },
						"call":   func() { read(`"id":2,"method":"tools/call"`) },
						"break":  func() { conn.broken = io.ErrClosedPipe },
						"end":    transport.end,
					}[step]()
				}
				if err := await(); errors.Is(err, errNotReceived) == test.received {
					t.Fatalf("the outcome is %v", err)
				}
			})
		})
	}
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
