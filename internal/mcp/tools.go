package mcp

import (
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

// The adapters know by name the tools that a harness must judge: job_start, job_input, daemon_start,
// daemon_restart, job_apply, job_fetch and hub. No other tool may run a command or touch the user's files.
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
	group       = advert{name: "group"}
	on          = advert{"on", "a runner"}
)

// jobsParam makes a start that of a group.
const jobsParam = "jobs"

func (s *server) tools() []tool {
	return []tool{{
		name: "job_start", hints: runs, actions: []action{newAction(codec.OpStart, startJob)},
		groupParam: jobsParam, forGroup: new(newAction(opGroupStart, startGroup).with(protocol.ParamsOf(&groupRef{}), group.name)),
		description: "Run a shell command; describe it briefly. Set background if it may take over 30 s, and go on; do not poll or sleep. " +
			s.howResultsArrive() + " `completed` means exit code 0, not verified work.",
		advertised: []advert{
			command, description, {name: "background"}, workingDir, env, {"secret", "variables to pass, masked"}, {name: "max_duration_ms"},
			{name: "stdin"}, pty, notifyOn, {name: "notify_quiet_ms"}, {"schema", "of JSON it writes to $JOBCAR_RESULT"},
			{"file", "copied to $JOBCAR_INPUTS"}, {"worktree", "run in a copy of the repo; gives a patch"}, {"after", "job ids"}, {name: "max_attempts"},
			{jobsParam, "start a group, reported once; each overrides these parameters"}, {name: "until"},
			{"agent", "run instead of a command"}, {name: "prompt"}, {name: "permit"}, {"resume", "an agent's job id"},
			on, {name: "pool"},
		},
	}, {
		name: "daemon_start", hints: runs, actions: []action{newAction(codec.OpDaemonStart, startDaemon)},
		description: "Start a server or watcher. You are told its URL, and if it exits. The job tools take its id.",
		advertised:  []advert{command, description, workingDir, env, {"ready_log", "regexp, if it has no port"}, notifyOn, on},
	}, {
		name: "daemon_restart", hints: runs, actions: []action{newAction(codec.OpDaemonRestart, restartDaemon)},
		description: "Restart a daemon.",
		advertised:  []advert{jobID},
	}, {
		name: "job_apply", hints: changes, actions: []action{newAction(opApply, apply)},
		description: "Apply a worktree job's patch here.",
		advertised:  []advert{jobID},
	}, {
		name: "job_fetch", hints: changes, actions: []action{newAction(opFetch, fetch)},
		description: "Save the files a job left in $JOBCAR_ARTIFACTS.",
		advertised:  []advert{jobID, {"to", "folder"}},
	}, {
		name: "job_list", hints: readOnly, actions: []action{newAction(opList, list)},
		description: "List jobs and daemons. Not for polling.",
		advertised:  []advert{{name: "status"}, group, {name: "offset"}},
	}, {
		name: "job_get", hints: readOnly, actions: []action{plain(codec.OpGet)},
		groupParam: group.name, forGroup: new(onGroup(codec.OpGroupShow)),
		description: "Show a job's record.",
		advertised:  []advert{jobID, group},
	}, {
		name: "job_output", hints: readOnly, actions: []action{newAction(codec.OpOutput, output)},
		description: "Read or search a job's output; by default, the latest.",
		advertised: []advert{
			jobID, {name: "grep"}, {name: "around"}, {"lines", "last N"},
			{name: "screen"}, {name: "offset"},
		},
	}, {
		name: "job_wait", hints: harmless, actions: []action{waiting(codec.OpWait, wait)},
		groupParam: group.name, forGroup: new(newAction(opGroupWait, waitForGroup)),
		description: "Wait for a result, only if you cannot go on without it.",
		advertised:  []advert{jobID, group, {"pattern", "regexp; return at a new matching line"}, {name: "timeout_ms"}},
	}, {
		name: "job_watch", hints: harmless, actions: []action{plain(codec.OpWatch)},
		description: "Be told of a running job's matching lines or silence.",
		advertised:  []advert{jobID, {name: "pattern"}, {name: "quiet_ms"}, {name: "off"}},
	}, {
		name: "job_stop", hints: stops, actions: []action{plain(codec.OpStop)},
		groupParam: group.name, forGroup: new(onGroup(codec.OpGroupStop)),
		description: "End a job, daemon or group.",
		advertised:  []advert{jobID, group},
	}, {
		name: "job_input", hints: runs, actions: []action{newAction(codec.OpInput, sendInput)},
		description: "Type into a daemon, or a job with stdin or pty.",
		advertised: []advert{
			jobID, {"text", "no newline is added"}, {"keys", "after text: Enter, Up, Ctrl-C..."}, {name: "eof"},
		},
	}, {
		name: "inbox", hints: harmless, actions: []action{newAction(codec.OpInbox, inbox).without("epoch", "max_chars")},
		description: "Take what is ready. Not for polling.",
		advertised:  []advert{{name: "wait_ms"}},
	}, {
		name: "hub", hints: changes,
		description: "wait: for the first result or message. send: a message, or an agent's next turn. yield: hand back data. " +
			"adopt: job_id of an earlier conversation, if the user asks.",
		actions: []action{
			consuming(codec.OpHubJobs), waiting(codec.OpHubWait, hubWait), consuming(codec.OpHubCancel), waiting(codec.OpHubSend, hubSend),
			plain(codec.OpHubPeers), plain(codec.OpYield),
			plain(codec.OpAdopt).without("from"), // only an operator takes from another session
		},
		advertised: []advert{
			{name: "ids"}, {name: "timeout_ms"}, {name: "to"}, {name: "message"}, {name: "reply_to"},
			{name: "await"}, {name: "data"}, jobID,
		},
	}, {
		name: "read", hints: readOnly, actions: []action{newAction(codec.OpRead, read).with(protocol.ParamsOf(&codec.OutputParams{}), "offset")},
		description: "Read agent://ID (?q=.field), history://ID, patch://ID or artifact://ID/NAME.",
		advertised:  []advert{{name: "uri"}, {name: "offset"}},
	}}
}

// toolNames returns what turns the commands that an error suggests into tool names.
func toolNames(prefix string) *strings.Replacer {
	var pairs []string
	for _, names := range [][2]string{
		{"start", "job_start"}, {"list", "job_list"}, {"get", "job_get"}, {"output", "job_output"}, {"wait", "job_wait"},
		{"watch", "job_watch"}, {"stop", "job_stop"}, {"input", "job_input"}, {"inbox", "inbox"}, {"hub", "hub"},
		{"adopt", "hub adopt"}, {"read", "read"}, {"daemon start", "daemon_start"}, {"daemon restart", "daemon_restart"},
		{"apply", "job_apply"}, {"fetch", "job_fetch"}, {"group wait", "job_wait"}, {"group start", "job_start"},
		{"daemon list", "job_list"}, {"daemon status", "job_get"}, {"daemon wait", "job_wait"}, {"daemon stop", "job_stop"},
	} {
		pairs = append(pairs, "`jobcar "+names[0], "`"+prefix+names[1])
	}
	return strings.NewReplacer(pairs...)
}
