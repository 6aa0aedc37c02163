package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

const typeScriptClient = "clients/typescript"

// installTypeScriptClient copies the client and front.mts beside the binary, so that the checkout gets no node_modules.
func (b *bench) installTypeScriptClient() error {
	if _, err := os.Stat(filepath.Join(b.dir, typeScriptClient)); err == nil {
		return nil
	}
	const script = `cp --parents -r bench/front.mts "$1"/package*.json "$1/src" "$0"
cd "$0/$1"
npm ci --omit=dev --ignore-scripts --no-audit --no-fund`
	cmd := exec.Command("sh", "-ec", script, b.dir, typeScriptClient)
	cmd.Dir = ".."
	return complete(cmd)
}

// openTypeScript passes each operation to front.mts, as a line of JSON. The reaper ends it.
func openTypeScript(_ context.Context, f *front) (caller, error) {
	r := f.rig
	node := exec.Command("node", filepath.Join(filepath.Dir(r.binary), "bench", "front.mts"), r.binary, r.home, r.session)
	node.Stderr = os.Stderr
	stdin, inErr := node.StdinPipe()
	stdout, outErr := node.StdoutPipe()
	replies := json.NewDecoder(stdout)
	return func(ctx context.Context, op string, params arguments) (string, error) {
		defer context.AfterFunc(ctx, func() { _ = node.Process.Kill() })()
		if err := json.NewEncoder(stdin).Encode(arguments{"op": op, "params": params}); err != nil {
			return "", err
		}
		var reply json.RawMessage
		err := replies.Decode(&reply)
		return string(reply), err
	}, errors.Join(inErr, outErr, node.Start())
}
