package codex

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jobcar/jobcar/codec"
)

// Turn is the turn of a Codex thread from which a call comes.
type Turn struct {
	Thread, ID, Model string
	// Dir is the turn's directory, and Home is jobcar's state directory.
	Dir, Home string

	process    Process
	sandbox    sandbox
	transcript string
	approval   approval
	settings   *settings
	env        []string
}

// ErrNoCodex says that a call does not come from Codex at all.
var ErrNoCodex = errors.New("no Codex is running this")

// loadTimeout bounds the programs that are run to learn Codex's settings.
const loadTimeout = 30 * time.Second

// latest caches the last turn, so that its calls do not each start those programs.
var latest struct {
	sync.Mutex
	turn *Turn
}

// TurnOf returns the turn of an MCP call, from its _meta.
func TurnOf(ctx context.Context, meta map[string]any, home string) (*Turn, error) {
	state, sent := meta[SandboxCapability]
	process, found := FindProcess(text(child(meta, "codex/sandbox-launcher"), "codexExecutable"))
	if !found && !sent {
		return nil, ErrNoCodex
	}
	if !found {
		return nil, cannotFollow(errors.New("its process is not among the parents of this MCP server"))
	}
	about := child(meta, "x-codex-turn-metadata")
	t := &Turn{Thread: cmp.Or(text(meta, "threadId"), text(about, "thread_id")), ID: text(about, "turn_id"), Model: text(about, "model"), Home: home, process: process}
	var err error
	if t.sandbox, err = readSandbox(state); err != nil {
		return nil, cannotFollow(err)
	}
	if t.Thread == "" {
		return nil, cannotFollow(errors.New("it did not say which thread this is"))
	}
	t.Dir = t.sandbox.dir()
	t.transcript = process.transcript(t.Thread)
	t.approval = process.readApproval(t.transcript, t.ID)
	if err := t.load(ctx); err != nil {
		return nil, cannotFollow(err)
	}
	return t, nil
}

func (t *Turn) load(ctx context.Context) (err error) {
	latest.Lock()
	defer latest.Unlock()
	if known := latest.turn; known != nil && t.ID != "" && known.ID == t.ID && known.Thread == t.Thread && known.Dir == t.Dir {
		t.settings = known.settings
		t.env = known.env
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	if t.settings, err = t.process.readSettings(ctx, t.Dir); err != nil {
		return err
	}
	if t.env, err = t.shellEnvironment(ctx); err != nil {
		return err
	}
	latest.turn = t
	return nil
}

// Dir returns the directory of the turn from which an MCP call comes, or "".
func Dir(meta map[string]any) string { return sandbox(child(meta, SandboxCapability)).dir() }

func cannotFollow(err error) error {
	return codec.PermissionDenied.Errorf("jobcar cannot follow Codex's rules and sandbox, so use Codex's own shell tool: %v", err)
}
