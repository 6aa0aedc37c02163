package harness

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// StampKey is the tool argument in which an adapter says which Conversation a call is from.
const StampKey = "_jobcar"

// Conversation is where a hook or a tool call comes from.
type Conversation struct {
	ID    string `json:"session_id"`
	Agent string `json:"agent_id,omitempty"` // of a subagent
	Dir   string `json:"cwd,omitempty"`
}

// Session returns the conversation's session. Named is one that the user asked
// for, which the harness's conversations then take turns in.
func (c Conversation) Session(harness, named string) string {
	name := cmp.Or(named, harness+"-"+c.ID)
	if c.Agent != "" {
		name += "-" + c.Agent
	}
	if subjects.CheckName(name) != nil {
		return fmt.Sprintf("%s-%.16x", harness, sha256.Sum256([]byte(name)))
	}
	return name
}

// Enter makes this the session's current conversation, and returns its epoch.
func (c Conversation) Enter(ctx context.Context, sidecar *client.Client) (uint64, error) {
	entered, err := sidecar.NewEpoch(ctx, codec.SessionNewParams{Reason: "switch", Conversation: c.ID})
	return codec.OrZero(entered).Epoch, err
}
