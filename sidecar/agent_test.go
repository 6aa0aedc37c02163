package sidecar_test

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

// shellAgent answers initialize, session/new and one prompt.
const shellAgent = `answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":$1,\"result\":$2}"; }
read -r line; answer 1 '{"protocolVersion":1}'
read -r line; answer 2 '{"sessionId":"s"}'
read -r line
echo '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"hello"}}}}'
answer 3 '{"stopReason":"end_turn"}'`

func TestEmbeddingProgramDrivesAnAgent(t *testing.T) {
	car, err := sidecar.Start(t.Context(), sidecar.Config{Session: "with-agent", Settings: sidecar.Settings{Agent: []string{"shell=" + shellAgent}}})
	check(t, err)
	defer func() { check(t, car.Shutdown(t.Context())) }()
	c, err := client.Connect(t.Context(), client.Options{Session: "with-agent"})
	check(t, err)
	defer c.Close()
	job, err := c.Start(t.Context(), codec.StartParams{Agent: "shell", Prompt: "greet"})
	check(t, err)
	if r := job.Result; r.Status != codec.Completed || r.Result != "hello" || r.StopReason != "end_turn" || r.Label != "greet" {
		t.Errorf("got %+v", r)
	}
}
