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

	text string // see Say
}

// Say stands among a model's calls for a message. If there is no other call, it ends the turn.
func Say(text string) ToolCall { return ToolCall{text: text} }

// Model is a model server that speaks Anthropic's Messages API, OpenAI's Responses API and
// Google's Gemini API. The function gets the body of each request that offers tools, and
// returns the calls to make, or none to end the turn. Its context ends if the harness hangs up.
type Model func(ctx context.Context, body string) []ToolCall

func (m Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	stream := map[string]func(func(string, object), []ToolCall){"/v1/messages": streamMessage, "/v1/responses": streamResponse}[r.URL.Path]
	if strings.HasSuffix(r.URL.Path, ":streamGenerateContent") {
		stream = streamGemini
	}
	if stream == nil || r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	var calls []ToolCall
	// A harness also asks for titles and the like, without offering tools.
	if strings.Contains(string(body), `"tools":[{`) {
		calls = m(r.Context(), string(body))
	}
	if len(calls) == 0 {
		calls = []ToolCall{Say(EndOfTurn)}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	stream(func(kind string, data object) {
		if kind != "" {
			data["type"] = kind
			_, _ = fmt.Fprintf(w, "event: %s\n", kind)
		}
		_, _ = fmt.Fprintf(w, "data: %s\n\n", marshal.JSON.Encode(data))
	}, calls)
}

// EndOfTurn is what the model says when it calls no tool.
const EndOfTurn = "<summary>That is all for now.</summary>"

func streamMessage(emit func(string, object), calls []ToolCall) {
	usage := object{"input_tokens": 1, "output_tokens": 1}
	reason := "end_turn"
	emit("message_start", object{"message": object{"id": "msg_" + codec.RandomToken(), "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	block := func(index int, start, delta object) {
		emit("content_block_start", object{"index": index, "content_block": start})
		emit("content_block_delta", object{"index": index, "delta": delta})
		emit("content_block_stop", object{"index": index})
	}
	for i, call := range calls {
		if call.Name == "" {
			block(i, object{"type": "text", "text": ""}, object{"type": "text_delta", "text": call.text})
			continue
		}
		reason = "tool_use"
		block(i, object{"type": "tool_use", "id": "toolu_" + codec.RandomToken(), "name": call.Name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": string(marshal.JSON.Encode(call.Args))})
	}
	emit("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	emit("message_stop", object{})
}

// streamResponse takes a call's name as NAME or NAMESPACE.NAME.
func streamResponse(emit func(string, object), calls []ToolCall) {
	response := object{"id": "resp_" + codec.RandomToken()}
	emit("response.created", object{"response": response})
	for _, call := range calls {
		if call.Name == "" {
			item := object{"type": "message", "id": "msg_" + codec.RandomToken(), "role": "assistant", "content": []object{}}
			emit("response.output_item.added", object{"item": item})
			emit("response.output_text.delta", object{"delta": call.text})
			item["content"] = []object{{"type": "output_text", "text": call.text}}
			emit("response.output_item.done", object{"item": item})
			continue
		}
		item := object{"type": "function_call", "call_id": "call_" + codec.RandomToken(), "name": call.Name, "arguments": string(marshal.JSON.Encode(call.Args))}
		if namespace, name, found := strings.Cut(call.Name, "."); found {
			item["namespace"] = namespace
			item["name"] = name
		}
		emit("response.output_item.done", object{"item": item})
	}
	response["usage"] = object{"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
	emit("response.completed", object{"response": response})
}
