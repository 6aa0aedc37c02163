package harness

import (
	"context"

	"github.com/jobcar/jobcar/internal/claudecode"
)

func authorizeClaude(ctx context.Context, call ToolCall) (Grant, error) {
	toolUseID, _ := call.Meta[toolUseKey].(string) // without it, no mod is found
	confinement, err := claudecode.Authorize(ctx, claudecode.Call{
		ToolUseID: toolUseID,
		Start:     call.Start,
		Input:     call.Input,
		Target:    call.Target,
		Remote:    call.Remote,
		Home:      call.Home,
		Dir:       call.From.Dir,
	})
	if confinement == nil {
		return Grant{}, err
	}
	return Grant{Sandbox: confinement.Prefix, Env: confinement.Env}, err
}
