package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/structured"
)

var (
	errStopped = errors.New("was stopped")
	errGaveUp  = errors.New("gave up its turn (cancelled)")
)

// afterRefusal is the prompt for an agent that gives up its turn when a request is refused.
// Codex does: its only way to reject an edit is to interrupt it.
const afterRefusal = "Permission for that was refused. Do not try it again, or another way. Finish what you can without it, and say what is left undone."

// conversation gives an agent its turns. Each of its errors is worded to follow the agent's name.
type conversation struct {
	task     agent.Task
	stopped  context.Context         // ends when the job is stopped, or times out
	fail     context.CancelCauseFunc // ends the context that hold was given
	recorder *recorder
	reporter *reporter
	mailbox  *mailbox
	calls    toolCalls

	conn    *acp.Connection
	session acp.SessionId
	// prompted is set at the first prompt. Updates before it are greetings, or a replay.
	prompted atomic.Bool
	// banner is a greeting that may come after the first prompt. It is set before prompted.
	banner string
}

// hold starts the agent, and returns when it has had its last turn.
func (c *conversation) hold(ctx context.Context, argv []string) error {
	c.recorder.step("starting " + c.task.Name)
	p, err := startProcess(argv, c.recorder.stderr(c.task.MaxOutput))
	if err == nil {
		_, _ = io.WriteString(p.stdin, c.task.Definition.SetupLine()) // it fits the pipe, and an early exit is reported below
		c.conn = c.connect(p, &permissions{
			task: &c.task, stopped: c.stopped, calls: &c.calls, recorder: c.recorder, reporter: c.reporter, mailbox: c.mailbox,
		})
		err = c.talk(ctx)
		p.close()
	}
	if err != nil {
		return fmt.Errorf("the agent %s %w", c.task.Name, err)
	}
	return nil
}

func (c *conversation) talk(ctx context.Context) error {
	// Outside a turn there is nothing to cancel, so a stop takes effect at once.
	untilStopped, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.stopped, func() { cancel(errStopped) })()
	session, err := opener{c.conn, &c.task}.open(untilStopped)
	if err != nil {
		return err
	}
	c.session = session.SessionId
	c.banner = bannerOf(session)
	c.reporter.sessionOpened(string(c.session))

	prompt := c.withSchema(c.task.Prompt)
	corrected := false
	for {
		refusedBefore := c.reporter.refusals()
		answer, err := c.turn(ctx, prompt)
		refused := c.reporter.refusals()
		if errors.Is(err, errGaveUp) && refused > refusedBefore && refused < c.task.MaxRefusals && c.stopped.Err() == nil {
			next, _ := c.mailbox.nextTurn(c.stopped) // the owner may have said why
			prompt = c.withSchema(cmp.Or(next, afterRefusal))
			continue
		}
		if err != nil {
			return err
		}
		if next, found := c.mailbox.nextTurn(c.stopped); found {
			prompt = c.withSchema(next)
			corrected = false
			continue
		}
		if corrected {
			return nil
		}
		mismatch := c.checkSchema(answer)
		if mismatch == nil {
			return nil
		}
		prompt = c.withSchema(fmt.Sprintf("Your final answer could not be used: %.1000v", mismatch))
		corrected = true
	}
}

// turn sends a prompt, and returns the final answer. It fails unless the agent finishes.
func (c *conversation) turn(ctx context.Context, prompt string) (string, error) {
	if c.stopped.Err() != nil {
		return "", errStopped
	}
	c.reporter.turnBegan()
	c.recorder.prompt(prompt)
	c.prompted.Store(true)
	defer context.AfterFunc(c.stopped, c.cancelTurn)()
	response, err := call[acp.PromptResponse](ctx, c.conn, acp.AgentMethodSessionPrompt, acp.PromptRequest{
		SessionId: c.session, Prompt: []acp.ContentBlock{acp.TextBlock(prompt)},
	})
	if err != nil {
		return "", err
	}
	answer, err := c.recorder.endTurn(string(response.StopReason))
	if err != nil {
		return "", err
	}
	c.reporter.turnEnded(response, answer)
	return answer, explainStop(response.StopReason)
}

// cancelTurn asks the agent to end its turn. The wait for that ends in time for the report
// to be written before the keeper ends the process tree.
func (c *conversation) cancelTurn() {
	c.recorder.step("cancelling the turn")
	time.AfterFunc(c.task.StopGrace/2, func() { c.fail(errStopped) })
	_ = c.conn.SendNotification(context.Background(), acp.AgentMethodSessionCancel, acp.CancelNotification{SessionId: c.session}) // it may be gone
}

func explainStop(reason acp.StopReason) error {
	switch reason {
	case acp.StopReasonEndTurn:
		return nil
	case acp.StopReasonRefusal:
		return errors.New("refused to go on (refusal)")
	case acp.StopReasonMaxTokens:
		return errors.New("reached its token limit (max_tokens)")
	case acp.StopReasonMaxTurnRequests:
		return errors.New("reached its limit of requests in one turn (max_turn_requests)")
	case acp.StopReasonCancelled:
		return errGaveUp
	}
	return fmt.Errorf("ended its turn for an unknown reason, %.64q", reason)
}

func (c *conversation) withSchema(prompt string) string {
	if c.task.Schema == "" {
		return prompt
	}
	return prompt + "\n\nYour final message must be one JSON value that fits this JSON Schema, with no other text:\n" + strings.TrimSpace(c.task.Schema)
}

// checkSchema returns how an answer misses the job's schema, if there is one. The sidecar
// checks the last answer again, and its verdict is the one in the result.
func (c *conversation) checkSchema(answer string) error {
	if c.task.Schema == "" {
		return nil
	}
	data, err := structured.Parse([]byte(answer), c.task.MaxDepth)
	if err != nil {
		return err
	}
	schema, err := structured.Compile([]byte(c.task.Schema), c.task.MaxDepth)
	if err != nil {
		return err
	}
	return schema.Validate(data)
}

// onUpdate is called for each of the agent's updates, in order.
func (c *conversation) onUpdate(notification acp.SessionNotification) {
	if !c.prompted.Load() {
		return
	}
	switch u := notification.Update; {
	case u.AgentMessageChunk != nil && c.banner != "" && textOf(u.AgentMessageChunk.Content) == c.banner:
	case u.AgentMessageChunk != nil:
		c.recorder.message(u.AgentMessageChunk.MessageId, textOf(u.AgentMessageChunk.Content))
	case u.AgentThoughtChunk != nil:
		c.recorder.thought(textOf(u.AgentThoughtChunk.Content))
	case u.ToolCall != nil:
		c.recorder.toolCall(c.calls.update(newCallChange(u.ToolCall)))
	case u.ToolCallUpdate != nil:
		c.recorder.toolCall(c.calls.update(callChange(u.ToolCallUpdate)))
	case u.Plan != nil:
		c.recorder.plan(u.Plan.Entries)
	case u.UsageUpdate != nil:
		c.reporter.contextUsed(u.UsageUpdate)
	}
}

func textOf(block acp.ContentBlock) string {
	switch {
	case block.Text != nil:
		return block.Text.Text
	case block.ResourceLink != nil:
		return block.ResourceLink.Uri
	}
	return "[content that is not text]"
}
