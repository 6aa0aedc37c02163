package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// mcpJob runs jobs through `jobcar mcp`, with the MCP SDK's client.
func (r *rig) mcpJob(ctx context.Context) (work, error) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).
		Connect(ctx, &mcp.CommandTransport{Command: r.command("mcp")}, nil)
	if err != nil {
		return nil, err
	}
	call := func(ctx context.Context, tool string, arguments map[string]any, into any) error {
		reply, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
		if err != nil {
			return err
		}
		if reply.IsError {
			return fmt.Errorf("%s: %s", tool, marshal.JSON.Encode(reply.Content))
		}
		return json.Unmarshal([]byte(reply.Content[0].(*mcp.TextContent).Text), into)
	}
	return func(ctx context.Context) error {
		var job codec.Result
		if err := call(ctx, "job_start", map[string]any{"command": command, "description": "do nothing", "background": true}, &job); err != nil {
			return err
		}
		// The result need not be in this reply: it may have come with another.
		if err := call(ctx, "job_wait", map[string]any{"job_id": job.JobID}, &job); err != nil || job.Status == codec.Completed {
			return err
		}
		return errNotDelivered
	}, nil
}
