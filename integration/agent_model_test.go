//go:build harnesses && !race

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// model is a model server whose every answer the test gives. It speaks Anthropic's
// Messages API and OpenAI's Responses API.
type model struct {
	t     *testing.T
	url   string
	asked chan *question
	// aside holds questions that came while the test waited for another conversation's.
	aside []*question
	// summarizing answers by itself, for a harness that is compacting.
	summarizing atomic.Bool
}

// question is one request: the whole conversation, as the model gets it.
type question struct {
	t      *testing.T
	body   string
	answer chan []toolCall
}

type toolCall struct {
	name string
	args object
}

func newModel(t *testing.T) *model {
	m := &model{t: t, asked: make(chan *question, 100)}
	server := httptest.NewServer(http.HandlerFunc(m.serve))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *model) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	stream := map[string]func(func(string, object), []toolCall){"/v1/messages": streamMessage, "/v1/responses": streamResponse}[r.URL.Path]
	if stream == nil || r.Method != http.MethodPost {
		http.NotFound(w, r)
		return
	}
	var calls []toolCall
	// A harness also asks for titles and the like, without offering tools.
	if q := (&question{m.t, string(body), make(chan []toolCall, 1)}); strings.Contains(q.body, `"tools":[{`) && !m.summarizing.Load() {
		m.asked <- q
		select {
		case calls = <-q.answer:
		case <-r.Context().Done():
			return
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	stream(func(kind string, data object) {
		data["type"] = kind
		_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, marshal.JSON.Encode(data))
	}, calls)
}

const endOfTurn = "<summary>That is all for now.</summary>"

func streamMessage(emit func(string, object), calls []toolCall) {
	usage := object{"input_tokens": 1, "output_tokens": 1}
	reason := "tool_use"
	emit("message_start", object{"message": object{"id": "msg_" + codec.RandomToken(), "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	block := func(index int, start, delta object) {
		emit("content_block_start", object{"index": index, "content_block": start})
		emit("content_block_delta", object{"index": index, "delta": delta})
		emit("content_block_stop", object{"index": index})
	}
	for i, call := range calls {
		block(i, object{"type": "tool_use", "id": "toolu_" + codec.RandomToken(), "name": call.name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": string(marshal.JSON.Encode(call.args))})
	}
	if len(calls) == 0 {
		block(0, object{"type": "text", "text": ""}, object{"type": "text_delta", "text": endOfTurn})
		reason = "end_turn"
	}
	emit("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	emit("message_stop", object{})
}

func streamResponse(emit func(string, object), calls []toolCall) {
	response := object{"id": "resp_" + codec.RandomToken()}
	emit("response.created", object{"response": response})
	for _, call := range calls {
		namespace, name, _ := strings.Cut(call.name, ".")
		emit("response.output_item.done", object{"item": object{
			"type": "function_call", "call_id": "call_" + codec.RandomToken(), "namespace": namespace, "name": name, "arguments": string(marshal.JSON.Encode(call.args)),
		}})
	}
	if len(calls) == 0 {
		emit("response.output_item.done", object{"item": object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": endOfTurn}}}})
	}
	emit("response.completed", object{"response": response})
}

// next returns the next question, which must hold every one of parts.
func (m *model) next(parts ...string) *question {
	m.t.Helper()
	q := m.nextThat(func(string) bool { return true })
	for _, part := range parts {
		if !strings.Contains(q.body, part) {
			q.fail("%q is missing", part)
		}
	}
	return q
}

// nextThat returns the next question of one conversation among several.
func (m *model) nextThat(wanted func(body string) bool) *question {
	m.t.Helper()
	for i := 0; ; i++ {
		if i == len(m.aside) {
			select {
			case q := <-m.asked:
				m.aside = append(m.aside, q)
			case <-time.After(stepTimeout):
				m.t.Fatal("the model was asked nothing more")
			}
		}
		if q := m.aside[i]; wanted(q.body) {
			m.aside = append(m.aside[:i], m.aside[i+1:]...)
			return q
		}
	}
}

func (q *question) call(calls ...toolCall) { q.answer <- calls }
func (q *question) endTurn()               { q.call() }

// has requires each text to be in the conversation exactly that many times.
func (q *question) has(times int, texts ...string) *question {
	q.t.Helper()
	for _, text := range texts {
		if n := strings.Count(q.body, text); n != times {
			q.fail("%q is there %d times, not %d", text, n, times)
		}
	}
	return q
}

func (q *question) fail(format string, args ...any) {
	q.t.Helper()
	request := decode[struct{ Messages, Input codec.RawJSON }](q.t, q.body)
	messages := request.Messages + request.Input
	q.t.Fatalf("%s in the request that ends:\n%s", fmt.Sprintf(format, args...), messages[max(0, len(messages)-4000):])
}
