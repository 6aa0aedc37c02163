package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// connectMCP starts `jobcar mcp`, with the MCP SDK's client. The function calls a tool, and returns the reply's blocks of text.
func (r *rig) connectMCP(ctx context.Context) (func(ctx context.Context, tool string, params arguments) ([]string, error), error) {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).
		Connect(ctx, &mcp.CommandTransport{Command: r.command("mcp")}, nil)
	return func(ctx context.Context, tool string, params arguments) (blocks []string, err error) {
		reply, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: params})
		if err != nil {
			return nil, err
		}
		if reply.IsError {
			return nil, fmt.Errorf("%s: %s", tool, marshal.JSON.Encode(reply.Content))
		}
		for _, block := range reply.Content {
			blocks = append(blocks, block.(*mcp.TextContent).Text)
		}
		return blocks, nil
	}, err
}

func openMCP(ctx context.Context, f *front) (caller, error) {
	callTool, err := f.rig.connectMCP(ctx)
	return func(ctx context.Context, op string, params arguments) (string, error) {
		if op != "group" {
			if op != "inbox" && op != "read" {
				op = "job_" + op
			}
			blocks, err := callTool(ctx, op, params)
			return strings.Join(blocks, "\n"), err
		}
		all, err := callTool(ctx, "job_start", arguments{"description": "a trial", "group": params["name"], "jobs": params["jobs"]})
		for blocks := all; err == nil && strings.Contains(blocks[0], `"more":true`); all = append(all, blocks...) {
			blocks, err = callTool(ctx, "job_wait", arguments{"group": params["name"]})
		}
		return strings.Join(all, "\n"), err
	}, err
}

// mcpJob runs jobs through `jobcar mcp`.
func (r *rig) mcpJob(ctx context.Context) (work, error) {
	callTool, err := r.connectMCP(ctx)
	if err != nil {
		return nil, err
	}
	call := func(ctx context.Context, tool string, params arguments, into any) error {
		blocks, err := callTool(ctx, tool, params)
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(blocks[0]), into)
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
