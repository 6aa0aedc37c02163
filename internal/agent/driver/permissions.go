package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	acp "github.com/coder/acp-go-sdk"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/agent"
	"github.com/jobcar/jobcar/internal/proc"
	"github.com/jobcar/jobcar/internal/screen"
)

// permissions answers the agent's requests for permission, as the job's permit says.
type permissions struct {
	task     *agent.Task
	stopped  context.Context
	calls    *toolCalls
	recorder *recorder
	reporter *reporter
	mailbox  *mailbox
}

// answer chooses one of a request's options. It prefers those that hold once, since an
// agent may save the others in its user's settings, where they would outlast the job.
func (p *permissions) answer(ctx context.Context, request acp.RequestPermissionRequest) acp.RequestPermissionOutcome {
	before, call := p.calls.update(request.ToolCall)
	p.recorder.toolCall(before, call)
	allow, canAllow := option(request, acp.PermissionOptionKindAllowOnce)
	if !canAllow && p.task.Permit == codec.PermitAll {
		allow, canAllow = option(request, acp.PermissionOptionKindAllowAlways)
	}
	refusal := errors.New("the agent offered no way to allow it only once")
	if canAllow || p.task.Permit == codec.PermitNone {
		// A file that an earlier update named may still be one that the call changes.
		refusal = p.decide(ctx, call, slices.Concat(before.paths(), call.paths()))
	}
	if p.stopped.Err() != nil {
		return acp.NewRequestPermissionOutcomeCancelled()
	}
	if refusal == nil {
		p.recorder.note("allowed " + call.label())
		return allow
	}
	p.recorder.note(fmt.Sprintf("refused %s (%v)", call.label(), refusal))
	p.reporter.refused(codec.Refusal{Kind: string(call.kind), Title: masked(call.title), Reason: masked(refusal.Error())})
	reject, _ := option(request, acp.PermissionOptionKindRejectOnce)
	return reject
}

// option selects the first option of a kind. If there is none, it returns the outcome "cancelled".
func option(request acp.RequestPermissionRequest, kind acp.PermissionOptionKind) (_ acp.RequestPermissionOutcome, found bool) {
	for _, offered := range request.Options {
		if offered.Kind == kind {
			return acp.NewRequestPermissionOutcomeSelected(offered.OptionId), true
		}
	}
	return acp.NewRequestPermissionOutcomeCancelled(), false
}

// decide returns why a call is refused, or nil.
func (p *permissions) decide(ctx context.Context, call toolCall, paths []string) error {
	switch p.task.Permit {
	case codec.PermitAll:
		return nil
	case codec.PermitAsk:
		return p.askOwner(ctx, call)
	case codec.PermitEdits:
		return p.checkEdit(call.kind, paths)
	}
	return errors.New("its permit is none")
}

func (p *permissions) checkEdit(kind acp.ToolKind, paths []string) error {
	if kind != acp.ToolKindEdit && kind != acp.ToolKindDelete && kind != acp.ToolKindMove {
		return errors.New("its permit is edits, and this is not an edit")
	}
	if len(paths) == 0 {
		return errors.New("the edit names no file")
	}
	for _, path := range paths {
		if err := agent.CheckEdit(p.task.Dir, path); err != nil {
			return err
		}
	}
	return nil
}

func (p *permissions) askOwner(ctx context.Context, call toolCall) error {
	p.recorder.note("asking its owner about " + call.label())
	p.recorder.step("to answer: jobcar hub send --to " + os.Getenv(proc.JobVariable) + " --message allow (or deny)")
	ctx, cancel := context.WithTimeoutCause(ctx, p.task.AskTimeout, fmt.Errorf("its owner did not answer within %s (ask_timeout)", p.task.AskTimeout))
	defer cancel()
	defer context.AfterFunc(p.stopped, cancel)()
	return p.mailbox.ask(ctx, p.question(call))
}

// question words a request for the owner, within max_message.
func (p *permissions) question(call toolCall) string {
	const maxChars, cutMark = 4000, "\n[cut short; its history has all of it]"
	request := call.label()
	if paths := call.paths(); len(paths) > 0 {
		request += "\nFiles: " + strings.Join(paths, ", ")
	}
	if len(call.input) > 0 {
		request += "\nInput: " + string(call.input)
	}
	request = masked(request)
	opening := fmt.Sprintf("The agent %s asks for permission. Reply with allow or deny within %s.\n", p.task.Name, p.task.AskTimeout)
	if room := max(0, min(maxChars, p.task.MaxMessage-len(opening)-len(cutMark))); len(request) > room {
		request = request[:screen.WholeRunes([]byte(request[:room]))] + cutMark
	}
	return opening + request
}
