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

// Conversation is where a hook or a tool call comes from.
type Conversation struct {
	ID    string `json:"session_id"`
	Agent string `json:"agent_id,omitempty"` // of a subagent
	Dir   string `json:"cwd,omitempty"`
}

// Session returns the name of the conversation's session. Named is the session that the
// user asked for, or empty. Conversations take turns in a named session, so a harness
// that runs several at once does not use it.
func (c Conversation) Session(h *Harness, named string) string {
	name := named
	if named == "" || h.concurrent {
		name = h.Name + "-" + c.ID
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
	}
	if entered.Epoch == epoch.First+1 && ids.IsJob(entered.Session) {
		// The harness itself runs as a job. Messages that were sent to it while it was
		// starting have just become dead letters, but are meant for this first conversation.
		err = AdoptDead(ctx, sidecar, func(r codec.Result) bool { return r.Sender != nil })
	}
	return entered.Epoch, err
}

// maxAdopted is how many of the newest dead letters AdoptDead looks at.
const maxAdopted = 256

// AdoptDead brings the wanted dead letters of earlier epochs into the current one, oldest first.
func AdoptDead(ctx context.Context, sidecar *client.Client, wanted func(codec.Result) bool) error {
	dead, err := client.Call(ctx, sidecar, codec.OpDeadList, codec.DeadListParams{Paging: codec.Paging{Limit: maxAdopted}})
	for _, letter := range slices.Backward(codec.OrZero(dead).DeadLetters) {
		if err == nil && letter.Reason == codec.StaleEpoch && wanted(letter.Result) {
			_, err = sidecar.Adopt(ctx, letter.JobID)
		}
	}
	return err
}
