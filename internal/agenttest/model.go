// Package agenttest has what the tests and the benchmarks need to run a real coding
// agent: its program, and a scripted model for it to talk to.
package agenttest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

type object = map[string]any

// ToolCall is one call that the model makes.
type ToolCall struct {
	Name string
	Args map[string]any
}

// Model is a model server that speaks Anthropic's Messages API and OpenAI's Responses
// API. The function gets the body of each request that offers tools, and returns the
// calls to make, or none to end the turn. Its context ends if the harness hangs up.
type Model func(ctx context.Context, body string) []ToolCall

func (m Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	stream := map[string]func(func(string, object), []ToolCall){"/v1/messages": streamMessage, "/v1/responses": streamResponse}[r.URL.Path]
	if stream == nil || r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	var calls []ToolCall
	// A harness also asks for titles and the like, without offering tools.
	if strings.Contains(string(body), `"tools":[{`) {
		calls = m(r.Context(), string(body))
	}
	w.Header().Set("Content-Type", "text/event-stream")
	stream(func(kind string, data object) {
		data["type"] = kind
		_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, marshal.JSON.Encode(data))
	}, calls)
}

// EndOfTurn is what the model says when it calls no tool.
const EndOfTurn = "<summary>That is all for now.</summary>"

func streamMessage(emit func(string, object), calls []ToolCall) {
	usage := object{"input_tokens": 1, "output_tokens": 1}
	reason := "tool_use"
	emit("message_start", object{"message": object{"id": "msg_" + codec.RandomToken(), "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	block := func(index int, start, delta object) {
		emit("content_block_start", object{"index": index, "content_block": start})
		emit("content_block_delta", object{"index": index, "delta": delta})
		emit("content_block_stop", object{"index": index})
	}
	for i, call := range calls {
		block(i, object{"type": "tool_use", "id": "toolu_" + codec.RandomToken(), "name": call.Name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": string(marshal.JSON.Encode(call.Args))})
	}
	if len(calls) == 0 {
		block(0, object{"type": "text", "text": ""}, object{"type": "text_delta", "text": EndOfTurn})
		reason = "end_turn"
	}
	emit("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	emit("message_stop", object{})
}

func streamResponse(emit func(string, object), calls []ToolCall) {
	response := object{"id": "resp_" + codec.RandomToken()}
	emit("response.created", object{"response": response})
	for _, call := range calls {
		namespace, name, _ := strings.Cut(call.Name, ".")
		emit("response.output_item.done", object{"item": object{
			"type": "function_call", "call_id": "call_" + codec.RandomToken(), "namespace": namespace, "name": name, "arguments": string(marshal.JSON.Encode(call.Args)),
		}})
	}
	if len(calls) == 0 {
		emit("response.output_item.done", object{"item": object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": EndOfTurn}}}})
	}
	emit("response.completed", object{"response": response})
}
