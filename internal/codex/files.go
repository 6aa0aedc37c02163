package codex

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/toolcall"
)

// AccessCommand is the hidden subcommand that runs in Codex's sandbox, and says which
// files cannot be read or written there. So jobcar need not imitate the sandbox's rules.
const AccessCommand = "codex-access"

// Access lists files to read and to write.
type Access struct {
	// Reads has each file's inode as seen from outside the sandbox, or 0 if it does not exist.
	// A sandbox may hide a file by mounting an empty one in its place.
	Reads  map[string]uint64 `json:"reads"`
	Writes []string          `json:"writes"`
}

// Refused is the files of an Access that are out of reach.
type Refused struct {
	Reads  []string `json:"reads"`
	Writes []string `json:"writes"`
}

// Try returns the files that this process cannot reach. It changes nothing.
func (a Access) Try() (refused Refused) {
	for path, inode := range a.Reads {
		if inodeOf(path) != inode || unix.Access(nearestExisting(path), unix.R_OK) != nil {
			refused.Reads = append(refused.Reads, path)
		}
	}
	slices.Sort(refused.Reads)
	for _, path := range a.Writes {
		if !canReplace(path) {
			refused.Writes = append(refused.Writes, path)
		}
	}
	return refused
}

// canReplace reports whether this process could write a file, and put another in its place.
func canReplace(path string) bool {
	return unix.Access(nearestExisting(path), unix.W_OK) == nil && unix.Access(nearestExisting(filepath.Dir(path)), unix.W_OK) == nil
}

func inodeOf(path string) uint64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Sys().(*syscall.Stat_t).Ino
}

func nearestExisting(path string) string {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		return nearestExisting(filepath.Dir(path))
	}
	return path
}

// editTools are the names by which a hook can match Codex's apply_patch.
var editTools = []string{"apply_patch", "Edit", "Write"}

// judgeFiles returns why the user must approve reading and writing some files, or "". Codex
// reads only what its sandbox shows, and asks before an edit that the sandbox would stop.
func (t *Turn) judgeFiles(ctx context.Context, reads, writes []string) (string, error) {
	if len(reads)+len(writes) == 0 {
		return "", nil
	}
	refused, err := t.tryInSandbox(ctx, reads, writes)
	switch {
	case err != nil:
		return "", cannotFollow(err)
	case len(refused.Reads) > 0:
		return "", codec.PermissionDenied.Errorf("Codex's sandbox hides %s, so no job may be sent that", toolcall.NameSome(refused.Reads))
	case len(refused.Writes) > 0 && t.sandbox.hidesFiles(): // Codex then lets nothing out of the sandbox
		return "", codec.PermissionDenied.Errorf("Codex's sandbox does not allow changes to %s", toolcall.NameSome(refused.Writes))
	case len(refused.Writes) > 0:
		return t.askIfPossible("Codex's sandbox does not allow changes to " + toolcall.NameSome(refused.Writes))
	case len(writes) > 0 && t.hasHookFor(editTools...):
		return t.askIfPossible("a hook guards Codex's edits, and does not see these")
	case len(writes) > 0 && t.approval.asksForAll():
		return t.askIfPossible("Codex asks before every edit")
	case len(reads) > 0 && t.hasHookFor(shellTool): // Codex reads with its shell
		return t.runHooks(ctx, preToolUse, catCommand(reads))
	}
	return "", nil
}

// tryInSandbox returns the files that a sandboxed job could not reach.
func (t *Turn) tryInSandbox(ctx context.Context, reads, writes []string) (refused Refused, err error) {
	if !t.sandbox.confines() {
		return refused, nil
	}
	self, err := executable()
	if err != nil {
		return refused, err
	}
	state, err := readSandbox(t.sandbox) // a copy
	if err != nil {
		return refused, err
	}
	if state.hidesFiles() {
		state.set(self, "read")
	}
	state.set(toolcall.RealPath(t.Home), "deny") // as for a job
	access := Access{Reads: map[string]uint64{}, Writes: writes}
	for _, path := range reads {
		access.Reads[path] = inodeOf(path)
	}
	cmd := t.process.command(ctx, t.process.Program, "sandbox", "--sandbox-state-json", string(marshal.JSON.Encode(state)), "--", self, AccessCommand)
	cmd.Dir = t.Dir
	cmd.Stdin = bytes.NewReader(marshal.JSON.Encode(access))
	stdout, err := output(cmd)
	if err != nil {
		return refused, fmt.Errorf("codex sandbox: %w", err)
	}
	return refused, json.Unmarshal(stdout, &refused)
}

func catCommand(paths []string) string { return "cat " + shellescape.QuoteCommand(paths) }
