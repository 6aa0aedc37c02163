//go:build harnesses && !race

package integration

import (
	"context"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agenttest"
)

// model is a model server whose every answer the test gives.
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

// says stands among a model's calls for a message.
func says(text string) toolCall { return toolCall{args: object{"text": text}} }

func newModel(t *testing.T) *model {
	m := &model{t: t, asked: make(chan *question, 100)}
	server := httptest.NewServer(agenttest.Model(m.ask))
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *model) ask(ctx context.Context, body string) (calls []agenttest.ToolCall) {
	if m.summarizing.Load() {
		return nil
	}
	q := &question{m.t, body, make(chan []toolCall, 1)}
	m.asked <- q
	select {
	case answer := <-q.answer:
		for _, call := range answer {
			if call.name == "" {
				calls = append(calls, agenttest.Say(call.args["text"].(string)))
			} else {
				calls = append(calls, agenttest.ToolCall{Name: call.name, Args: call.args})
			}
		}
	case <-ctx.Done():
	case <-m.t.Context().Done(): // the server cannot close while a job waits here
	}
	return calls
}

const endOfTurn = agenttest.EndOfTurn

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
	request := decode[struct{ Messages, Input, Contents codec.RawJSON }](q.t, q.body)
	messages := request.Messages + request.Input + request.Contents
	q.t.Fatalf("%s in the request that ends:\n%s", fmt.Sprintf(format, args...), messages[max(0, len(messages)-4000):])
}
