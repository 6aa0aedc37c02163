package driver

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/internal/settings"
)

// maxLine is the size of the largest message that the SDK can read.
const maxLine = 10 << 20

// errEnded says that the agent's stdout has ended.
var errEnded = errors.New("its output has ended")

// stream stands between the agent's stdio and the SDK.
//
// The SDK could read stdout itself, but it skips lines that are not the protocol, and
// drops the connection when 1,024 updates are waiting. Here a fast agent is slowed down.
type stream struct {
	stdin     io.Writer
	stdout    io.Reader
	maxOutput int64
	// maxUnanswered bounds the agent's open requests, each of which has a goroutine in the SDK.
	maxUnanswered int64
	// unanswered is the agent's requests less the messages that it has been sent.
	unanswered atomic.Int64
}

// Write sends the agent one message. It hides a failure, since the agent's exit, which
// follows, says more.
func (s *stream) Write(message []byte) (int, error) {
	_, _ = s.stdin.Write(message)
	s.unanswered.Add(-1)
	return len(message), nil
}

// read reads the agent's stdout until that ends or breaks the protocol, and returns why.
// It gives each update to onUpdate, and writes requests and responses to sdk.
func (s *stream) read(onUpdate func(acp.SessionNotification), sdk io.Writer) error {
	lines := bufio.NewScanner(s.stdout)
	lines.Buffer(nil, maxLine-1)
	var total int64
	for lines.Scan() {
		total += int64(len(lines.Bytes())) + 1
		if total > s.maxOutput {
			return errFlood(s.maxOutput, "max_agent_output")
		}
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if err := s.dispatch(line, onUpdate, sdk); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("flooded its output: one line has over %s, which is the limit for a message", settings.Bytes(maxLine))
	}
	return errEnded
}

func (s *stream) dispatch(line []byte, onUpdate func(acp.SessionNotification), sdk io.Writer) (err error) {
	var message struct {
		JSONRPC string           `json:"jsonrpc"`
		ID      *json.RawMessage `json:"id"`
		Method  string           `json:"method"`
		Params  json.RawMessage  `json:"params"`
	}
	switch {
	case json.Unmarshal(line, &message) != nil || message.JSONRPC != "2.0" || (message.ID == nil && message.Method == ""):
		return fmt.Errorf("printed something that is not the Agent Client Protocol: %.200q", masked(string(line)))
	case message.Method == acp.ClientMethodSessionUpdate:
		var notification acp.SessionNotification
		if json.Unmarshal(message.Params, &notification) == nil { // a newer agent may have more kinds of update
			onUpdate(notification)
		}
	case message.ID != nil && message.Method != "" && s.unanswered.Add(1) > s.maxUnanswered:
		return fmt.Errorf("flooded its output: over %d of its requests are open at once (max_agent_requests)", s.maxUnanswered)
	case message.ID != nil || message.Method == "$/cancel_request": // other notifications are of no use here
		_, err = fmt.Fprintf(sdk, "%s\n", line)
	}
	return err
}

func errFlood(limit int64, setting string) error {
	return fmt.Errorf("flooded its output: it wrote over the limit of %s (%s)", settings.Bytes(limit), setting)
}
