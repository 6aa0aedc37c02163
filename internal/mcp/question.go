//nolint:staticcheck // see roots.go
package mcp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/harness"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// question is the error of an attempt that needs an answer from the client.
type question struct {
	id      string
	request sdk.InputRequest
}

func (q *question) Error() string { return "the client must answer " + q.id }

// result returns the tool result that puts the question to the client. A client that
// retries the call sends only its latest answer, so the roots that it gave earlier are
// carried in the request's state.
func (q *question) result(answers sdk.InputResponseMap) *sdk.CallToolResult {
	result := &sdk.CallToolResult{InputRequests: sdk.InputRequestMap{q.id: q.request}}
	if roots, answered := answers[rootsInput]; answered {
		result.RequestState = string(marshal.JSON.Encode(roots))
	}
	return result
}

// answersIn returns the answers that a request brings.
func answersIn(request *sdk.CallToolRequest) sdk.InputResponseMap {
	answers := sdk.InputResponseMap{}
	if roots := new(sdk.ListRootsResult); json.Unmarshal([]byte(request.Params.RequestState), roots) == nil {
		answers[rootsInput] = roots
	}
	maps.Copy(answers, request.Params.InputResponses)
	return answers
}

// retriesItself reports whether the client accepts a question as a call's result, and
// then calls again with the answer. An older client must be sent a separate request.
func retriesItself(request *sdk.CallToolRequest) bool {
	return request.ProtocolVersion() >= "2026-07-28"
}

// askDirectly adds an older client's answers to answers. The SDK would do this,
// but only once for a call, and it fails the call if the roots cannot be listed.
func askDirectly(ctx context.Context, session *sdk.ServerSession, questions sdk.InputRequestMap, answers sdk.InputResponseMap) error {
	for id, request := range questions {
		switch request := request.(type) {
		case *sdk.ListRootsParams:
			ctx, cancel := context.WithTimeout(ctx, rootsTimeout)
			answers[id], _ = session.ListRoots(ctx, request) // without roots, jobs run in the server's directory
			cancel()
		case *sdk.ElicitParams:
			answer, err := session.Elicit(ctx, request)
			if err != nil {
				return cannotAsk(request.Message, err)
			}
			answers[id] = answer
		}
	}
	return nil
}

func cannotAsk(message string, cause any) error {
	return codec.PermissionDenied.Errorf("the user must approve this, but could not be asked (%v): %.2000s", cause, message)
}

// confirm returns nil once the client has said yes to message. If check is set, the client
// is a plugin, which judges that in place of asking the user.
func (c *call) confirm(message string, check *toolcall.Call) error {
	id := fmt.Sprintf("approval-%.16x", sha256.Sum256(append([]byte(message), marshal.JSON.Encode(check)...))) // a yes counts only for what was shown
	answer, answered := c.answers[id]
	if !answered {
		if codec.OrZero(c.request.ClientCapabilities()).Elicitation == nil {
			return cannotAsk(message, "the client has no way to ask")
		}
		noFields := map[string]any{"type": "object", "properties": map[string]any{}}
		request := &sdk.ElicitParams{Mode: "form", Message: message, RequestedSchema: noFields}
		if check != nil {
			request.Meta = sdk.Meta{harness.PluginCheckKey: check}
		}
		return &question{id: id, request: request}
	}
	if result, _ := answer.(*sdk.ElicitResult); codec.OrZero(result).Action != "accept" {
		return codec.PermissionDenied.Errorf("this was not approved: %.2000s", message)
	}
	return nil
}
