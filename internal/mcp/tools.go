package mcp

import (
	"context"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// The harnesses' checks know the tools that run a command by name: job_start, job_input,
// daemon_start and daemon_restart. No other tool may start a command or type into one.
var (
	readOnly = sdk.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, OpenWorldHint: new(false)}
	harmless = sdk.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)}
	stops    = sdk.ToolAnnotations{DestructiveHint: new(true), IdempotentHint: true, OpenWorldHint: new(false)}
	changes  = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(false)}
	runs     = sdk.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: new(true)}
)

// Parameters that several tools advertise.
var (
	jobID       = advert{name: "job_id"}
	command     = advert{name: "command"}
	description = advert{name: "description"}
	workingDir  = advert{name: "working_dir"}
	env         = advert{name: "env"}
	pty         = advert{name: "pty"}
	notifyOn    = advert{"notify_on", "regexp; you are told of matching lines"}
	notifyQuiet = advert{name: "notify_quiet_ms"}
	on          = advert{"on", "session that runs it"}
)

// notOverMCP are the parameters of a start that a model may not give.
var notOverMCP = []string{
	"worktree",
	"secret",
	"file",
	"after", "max_attempts", "retry_on", "priority",
	"input",
	"agent", "prompt", "permit", "resume",
}

func (s *server) tools() []tool {
	return []tool{{
		name: "job_start", hints: runs, actions: []action{newAction(codec.OpStart, startJob).without(notOverMCP...)},
		description: "Run a shell command; describe it in a few words. Set background if it may take over 30 s, and go on working; do not poll or sleep for the result. " +
			s.howResultsArrive() + " `completed` means exit code 0, not verified work.",
		advertised: []advert{
			command, description, {name: "background"}, workingDir, env, {name: "max_duration_ms"},
			{"stdin", "keep open for input"}, pty, notifyOn, notifyQuiet,
			{"type", "task is a subagent"}, {"agent_id", "a name, usable as job_id"}, {"schema", "for JSON it writes to $JOBCAR_RESULT"},
			on, {name: "pool"},
		},
	}, {
		name: "daemon_start", hints: runs, actions: []action{newAction(codec.OpDaemonStart, startDaemon).without(notOverMCP...)},
		description: "Start a server or watcher. Returns its URL; if not ready in 2 s, you are told when it is, and if it exits. The job tools take its id.",
		advertised: []advert{
			command, description, workingDir, env, {"ready_log", "regexp for its ready line; default: it listens on a port"},
			{name: "restart"}, pty, notifyOn, notifyQuiet, on,
		},
	}, {
		name: "daemon_restart", hints: runs, actions: []action{newAction(codec.OpDaemonRestart, restartDaemon).without(notOverMCP...)},
		description: "Restart a daemon.",
		advertised:  []advert{jobID},
	}, {
		name: "job_list", hints: readOnly, actions: []action{newAction(opList, list)},
		description: "List jobs, newest first, and running daemons. Not for polling.",
		advertised:  []advert{{name: "status"}, {name: "offset"}, {"daemons", "all daemons instead"}},
	}, {
		name: "job_get", hints: readOnly, actions: []action{plain(codec.OpGet)},
		description: "Show a job's whole record.",
		advertised:  []advert{jobID},
	}, {
		name: "job_output", hints: readOnly, actions: []action{newAction(codec.OpOutput, output)},
		description: "Read or search a job's output; by default, the latest.",
		advertised: []advert{
			jobID, {"grep", "regexp"}, {"around", "lines of context"}, {"lines", "only the last N"},
			{"screen", "what its terminal shows"}, {"offset", "first byte"},
		},
	}, {
		name: "job_wait", hints: harmless, actions: []action{waiting(codec.OpWait, wait)},
		description: "Wait for a job's result, only if you cannot go on without it. A timeout returns its new output.",
		advertised:  []advert{jobID, {"pattern", "regexp; return at a matching line you have not seen"}, {"timeout_ms", "default 50000"}},
	}, {
		name: "job_watch", hints: harmless, actions: []action{plain(codec.OpWatch)},
		description: "Be told of a running job's matching lines or silence. Replaces its watch.",
		advertised:  []advert{jobID, {"pattern", "regexp"}, {name: "quiet_ms"}, {name: "off"}},
	}, {
		name: "job_stop", hints: stops, actions: []action{plain(codec.OpStop)},
		description: "End a job or daemon.",
		advertised:  []advert{jobID},
	}, {
		name: "job_input", hints: runs, actions: []action{newAction(codec.OpInput, sendInput)},
		description: "Type into a daemon, or a job with stdin or pty.",
		advertised: []advert{
			jobID, {"text", "no newline is added"}, {"keys", "after text: Enter, Up, Ctrl-C..."}, {name: "eof"}, {name: "signal"},
		},
	}, {
		name: "inbox", hints: harmless, actions: []action{newAction(codec.OpInbox, inbox).without("epoch", "max_chars")},
		description: "Take the results, events and messages that are ready. Not for polling.",
		advertised:  []advert{{name: "wait_ms"}},
	}, {
		name: "hub", hints: changes,
		description: "Coordinate jobs and subagents. jobs: what runs, and ready results. wait: the first result or message. cancel: ids. " +
			"send: a message. peers: who can get one. yield: hand back data. adopt: job_id of an earlier conversation, if the user asks.",
		actions: []action{
			consuming(codec.OpHubJobs), waiting(codec.OpHubWait, hubWait), consuming(codec.OpHubCancel), waiting(codec.OpHubSend, hubSend),
			plain(codec.OpHubPeers), plain(codec.OpYield),
			plain(codec.OpAdopt).without("from"), // only an operator takes from another session
		},
		advertised: []advert{
			{name: "ids"}, {name: "timeout_ms"}, {"to", "session, agent id or all"}, {name: "message"}, {name: "reply_to"},
			{"await", "wait for a reply"}, {name: "data"}, jobID,
		},
	}, {
		name: "read", hints: readOnly, actions: []action{newAction(codec.OpRead, read).with(protocol.ParamsOf(&codec.OutputParams{}), "offset")},
		description: "Read a pointer: agent://ID (?q=.field), history://ID.",
		advertised:  []advert{{name: "uri"}, {name: "offset"}},
	}}
}

func hubSend(ctx context.Context, c *call, params codec.HubSendParams) error {
	return consume(ctx, c, codec.OpHubSend, params)
}

// toolNames returns what turns the commands that an error suggests into tool names.
func toolNames(prefix string) *strings.Replacer {
	var pairs []string
	for _, names := range [][2]string{
		{"start", "job_start"}, {"list", "job_list"}, {"get", "job_get"}, {"output", "job_output"}, {"wait", "job_wait"},
		{"watch", "job_watch"}, {"stop", "job_stop"}, {"input", "job_input"}, {"inbox", "inbox"}, {"hub", "hub"},
		{"adopt", "hub adopt"}, {"read", "read"}, {"daemon start", "daemon_start"}, {"daemon restart", "daemon_restart"},
		{"daemon list", "job_list"}, {"daemon status", "job_get"}, {"daemon wait", "job_wait"}, {"daemon stop", "job_stop"},
	} {
		pairs = append(pairs, "`jobcar "+names[0], "`"+prefix+names[1])
	}
	return strings.NewReplacer(pairs...)
}
