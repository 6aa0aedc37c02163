package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jobcar/jobcar/internal/agenttest"
	"github.com/jobcar/jobcar/internal/marshal"
)

// modelRequest is the part of a request of the Messages API that is counted.
type modelRequest struct {
	Tools    []definition
	Messages []struct {
		Role    string
		Content json.RawMessage
	}
}

// definition is a tool as the model server is told of it.
type definition struct {
	Name        string
	Description string
	Schema      json.RawMessage `json:"input_schema"`
}

// textFrom returns all that the model has to read in the messages from an index on.
func (r *modelRequest) textFrom(index int) (text string) {
	for _, message := range r.Messages[index:] {
		if message.Role != "assistant" {
			text += textOf(message.Content)
		}
	}
	return text
}

// textOf reads content, which is a string, or blocks with text or content of their own.
func textOf(content json.RawMessage) (text string) {
	var blocks []struct {
		Text    string
		Content json.RawMessage
	}
	if json.Unmarshal(content, &text) == nil || json.Unmarshal(content, &blocks) != nil {
		return text
	}
	for _, block := range blocks {
		text += block.Text + textOf(block.Content)
	}
	return text
}

// outcome is how a task went.
type outcome struct {
	cost
	text  string // what the model read
	tools []definition
}

// player is the scripted model for one task.
type player struct {
	project string // the directory
	facts   []string
	needs   string     // the prefix of a tool that must be on offer before the task begins
	done    chan error // gets one value, when the model has the facts or cannot go on

	mu    sync.Mutex
	steps []step // those that are left
	start int    // how many messages there were before the task; 0 until it begins
	ended bool
	outcome
}

// maxBeforeStart is how many messages may pass before the tools of a task are on offer.
const maxBeforeStart = 30

func (p *player) answer(_ context.Context, body string) []agenttest.ToolCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return nil
	}
	var request modelRequest
	if err := json.Unmarshal([]byte(body), &request); err != nil {
		return p.end(err)
	}
	if p.start == 0 {
		// Claude Code does not wait for its MCP servers, and its first messages say what it
		// has loaded. So every task begins after a call that is not counted.
		if !strings.Contains(body, `"tool_result"`) || sizeOf(request.Tools, p.needs) == 0 {
			if len(request.Messages) > maxBeforeStart {
				return p.end(fmt.Errorf("the model is offered no tool %s", p.needs))
			}
			return []agenttest.ToolCall{{Name: "Bash", Args: arguments{"command": "sleep 1"}}}
		}
		p.start = len(request.Messages)
		p.tools = request.Tools
	}
	p.requests++
	p.text = request.textFrom(p.start)
	p.read = len(p.text)
	if !slices.ContainsFunc(p.facts, func(fact string) bool { return !matches(fact, p.text) }) {
		return p.end(nil)
	}
	return p.nextCalls()
}

var outputFile = regexp.MustCompile(`/[^\s<>]+\.output`)

// nextCalls takes the next step if it is due, and otherwise ends the turn.
func (p *player) nextCalls() (calls []agenttest.ToolCall) {
	waits := true
	if len(p.steps) > 0 && matches(p.steps[0].after, p.text) {
		files := outputFile.FindAllString(p.text, -1)
		if p.calls > 0 && len(files) < p.calls {
			return p.end(errors.New("a background command has named no file of output"))
		}
		calls = p.steps[0].calls(files)
		waits = p.steps[0].blocks
		p.steps = p.steps[1:]
	}
	for _, call := range calls {
		p.calls++
		p.written += len(call.Name) + len(marshal.JSON.Encode(call.Args))
	}
	if waits {
		if err := os.WriteFile(filepath.Join(p.project, goFile), nil, 0o600); err != nil {
			return p.end(err)
		}
	}
	return calls
}

// end reports the end of the task, and returns the answer that ends the turn.
func (p *player) end(err error) []agenttest.ToolCall {
	p.ended = true
	p.done <- err
	return nil
}

func (p *player) result() outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.outcome
}
