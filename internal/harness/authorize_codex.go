package harness

import "context"

func authorizeCodex(context.Context, ToolCall) (Grant, error) { return Grant{}, nil }
