package driver

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	acp "github.com/coder/acp-go-sdk"
)

const (
	updateLine  = `{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"hi"}}}}`
	requestLine = `{"jsonrpc":"2.0","id":1,"method":"session/request_permission"}`
)

// readAll returns the answer and the SDK's input that an agent's stdout gives, and why it ended.
func readAll(stdout string) (answer, forSDK string, err error) {
	c := &conversation{recorder: newRecorder(io.Discard, io.Discard, 1<<20, func(error) {}), reporter: &reporter{}}
	c.prompted.Store(true)
	var sdk strings.Builder
	err = (&stream{stdout: strings.NewReader(stdout), maxOutput: 1 << 20, maxUnanswered: 5}).read(c.onUpdate, &sdk)
	answer, _ = c.recorder.endTurn(string(acp.StopReasonEndTurn))
	return answer, sdk.String(), err
}

func TestStreamTakesUntidyLines(t *testing.T) {
	answer, forSDK, err := readAll("\ufeff" + updateLine + "\r\n\r\n" + `{"jsonrpc":"2.0","method":"_vendor/news"}` + "\n" + requestLine + "\n" + updateLine)
	if answer != "hihi" || forSDK != requestLine+"\n" || !errors.Is(err, errEnded) {
		t.Errorf("got %q, %q, %v", answer, forSDK, err)
	}
}

func TestStreamNamesWhatIsWrong(t *testing.T) {
	for want, stdout := range map[string]string{
		"not the Agent Client Protocol": `{"level":"info"}`,
		"max_agent_output":              strings.Repeat("\n", 2<<20),
		"open at once":                  strings.Repeat(requestLine+"\n", 6),
	} {
		if _, _, err := readAll(stdout); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzStream(f *testing.F) {
	f.Add(updateLine + "\n" + requestLine)
	f.Add(`{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"tool_call","toolCallId":"1","title":"t","status":"completed","content":[{"type":"diff","path":"p","newText":"n"}]}}}`)
	f.Fuzz(func(t *testing.T, stdout string) {
		_, forSDK, _ := readAll(stdout)
		for line := range strings.Lines(forSDK) {
			if !json.Valid([]byte(line)) {
				t.Errorf("the SDK was given %q", line)
			}
		}
	})
}
