package driver

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/internal/settings"
)

// maxLine is the size of the largest message that the SDK can read.
const maxLine = 10 << 20

// errEnded says that the agent's stdout has ended.
var errEnded = errors.New("its output has ended")

// readMessages reads the agent's stdout until that ends or breaks the protocol, and returns why.
// It gives each update to onUpdate, and writes requests and responses to sdk.
//
// The SDK could read stdout itself, but it skips lines that are not the protocol, and
// drops the connection when 1,024 updates are waiting. Here a fast agent is slowed down.
func readMessages(stdout io.Reader, limit int64, onUpdate func(acp.SessionNotification), sdk io.Writer) error {
	lines := bufio.NewScanner(stdout)
	lines.Buffer(nil, maxLine-1)
	var total int64
	for lines.Scan() {
		total += int64(len(lines.Bytes())) + 1
		if total > limit {
			return errFlood(limit, "max_agent_output")
		}
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		var message struct {
			JSONRPC string           `json:"jsonrpc"`
			ID      *json.RawMessage `json:"id"`
			Method  string           `json:"method"`
			Params  json.RawMessage  `json:"params"`
		}
		if json.Unmarshal(line, &message) != nil || message.JSONRPC != "2.0" || (message.ID == nil && message.Method == "") {
			return fmt.Errorf("printed something that is not the Agent Client Protocol: %.200q", line)
		}
		if message.Method == acp.ClientMethodSessionUpdate {
			var notification acp.SessionNotification
			if json.Unmarshal(message.Params, &notification) == nil { // a newer agent may have more kinds of update
				onUpdate(notification)
			}
		} else if _, err := fmt.Fprintf(sdk, "%s\n", line); err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("flooded its output: one line has over %s, which is the limit for a message", settings.Bytes(maxLine))
	}
	return errEnded
}

func errFlood(limit int64, setting string) error {
	return fmt.Errorf("flooded its output: it wrote over the limit of %s (%s)", settings.Bytes(limit), setting)
}
