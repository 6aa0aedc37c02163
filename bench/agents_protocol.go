package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// This file has the least of the Agent Client Protocol that a turn needs, for each side.

const instantAgentRole = "instant-agent"

type acpMessage struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id,omitempty"`
	Method  string          `json:"method,omitempty"`
	Params  any             `json:"params,omitempty"`
	Result  arguments       `json:"result,omitzero"`
	Error   any             `json:"error,omitempty"`
}

// promptOnce starts an agent, and returns how long it took to end its first turn.
func promptOnce(agent *exec.Cmd) (took time.Duration, err error) {
	stdin, inErr := agent.StdinPipe()
	stdout, outErr := agent.StdoutPipe()
	began := time.Now()
	if err := errors.Join(inErr, outErr, agent.Start()); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stdin.Close(), agent.Wait()) }()
	var said bytes.Buffer
	incoming := json.NewDecoder(io.TeeReader(stdout, &said))
	call := func(method string, params arguments) (arguments, error) {
		id := fmt.Appendf(nil, "%q", method)
		err := json.NewEncoder(stdin).Encode(acpMessage{Version: "2.0", ID: id, Method: method, Params: params})
		for err == nil {
			var m acpMessage
			err = incoming.Decode(&m)
			if m.Result != nil {
				return m.Result, nil
			}
			if m.Error != nil {
				err = fmt.Errorf("%s: %v", method, m.Error)
			}
		}
		return nil, err
	}
	if _, err := call("initialize", arguments{"protocolVersion": 1}); err != nil {
		return 0, err
	}
	session, err := call("session/new", arguments{"cwd": agent.Dir, "mcpServers": []any{}})
	if err != nil {
		return 0, err
	}
	_, err = call("session/prompt", arguments{"sessionId": session["sessionId"], "prompt": []arguments{{"type": "text", "text": agentPrompt}}})
	if err == nil && !bytes.Contains(said.Bytes(), []byte(agentAnswer)) {
		err = errors.New("the agent gave no answer")
	}
	return time.Since(began), err
}

// serveInstantAgent answers each prompt at once, until its stdin ends.
func serveInstantAgent() error {
	const session = "only"
	results := map[string]arguments{
		"initialize":     {"protocolVersion": 1},
		"session/new":    {"sessionId": session},
		"session/prompt": {"stopReason": "end_turn"},
	}
	answer := acpMessage{Version: "2.0", Method: "session/update", Params: arguments{"sessionId": session, "update": arguments{
		"sessionUpdate": "agent_message_chunk", "content": arguments{"type": "text", "text": agentAnswer},
	}}}
	incoming := json.NewDecoder(os.Stdin)
	outgoing := json.NewEncoder(os.Stdout)
	for incoming.More() {
		var request acpMessage
		err := incoming.Decode(&request)
		if err == nil && request.Method == "session/prompt" {
			err = outgoing.Encode(answer)
		}
		if err == nil && results[request.Method] != nil {
			err = outgoing.Encode(acpMessage{Version: "2.0", ID: request.ID, Result: results[request.Method]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
