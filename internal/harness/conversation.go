package harness

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/epoch"
	"github.com/jobcar/jobcar/internal/ids"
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
// for. Conversations take turns in it, which those that run at once cannot.
func (c Conversation) Session(h Harness, named string) string {
	name := named
	if named == "" || h.runsSeveral() {
		name = string(h) + "-" + c.ID
	}
	if c.Agent != "" {
		name += "-" + c.Agent
	}
	if subjects.CheckName(name) != nil {
		return fmt.Sprintf("%s-%.16x", h, sha256.Sum256([]byte(name)))
	}
	return name
}

// Enter makes this the session's current conversation, and returns its epoch.
func (c Conversation) Enter(ctx context.Context, sidecar *client.Client) (uint64, error) {
	entered, err := sidecar.NewEpoch(ctx, codec.SessionNewParams{Reason: "switch", Conversation: c.ID})
	if err != nil {
		return 0, err
	} else if entered.Epoch == epoch.First+1 && ids.IsJob(entered.Session) {
		// What a harness that runs as a job was told as it started is for its first conversation.
		err = adoptDead(ctx, sidecar, func(r codec.Result) bool { return r.Sender != nil })
	}
	return entered.Epoch, err
}

func adoptDead(ctx context.Context, sidecar *client.Client, wanted func(codec.Result) bool) error {
	dead, err := client.Call(ctx, sidecar, codec.OpDeadList, codec.DeadListParams{Paging: codec.Paging{Limit: mostLooked}})
	for _, letter := range slices.Backward(codec.OrZero(dead).DeadLetters) {
		if err == nil && letter.Reason == codec.StaleEpoch && wanted(letter.Result) {
			_, err = sidecar.Adopt(ctx, letter.JobID)
		}
	}
	return err
}
