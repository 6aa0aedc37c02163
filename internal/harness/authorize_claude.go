package harness

import "context"

func authorizeClaude(context.Context, ToolCall) (Grant, error) { return Grant{}, nil }
