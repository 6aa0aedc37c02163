package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/sidecar/client"
)

const session = "bench"

// rig is a freshly built jobcar with a home of its own, on default settings.
type rig struct{ dir, binary string }

func newRig() (*rig, error) {
	dir, err := os.MkdirTemp("", "jobcar-bench")
	if err != nil {
		return nil, err
	}
	r := &rig{dir: dir, binary: filepath.Join(dir, "jobcar")}
	for name, value := range map[string]string{"JOBCAR_HOME": filepath.Join(dir, "home"), "JOBCAR_SESSION": session, "JOBCAR_SHELL": *shell} {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	return r, build(r.binary, "..", "./cmd/jobcar")
}

func build(binary, dir, pkg string) error {
	cmd := exec.Command("go", "build", "-o", binary, pkg)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	return cmd.Run()
}

func (r *rig) close() {
	_, _ = r.jobcar("down")
	_ = os.RemoveAll(r.dir)
}

func (r *rig) jobcar(args ...string) ([]byte, error) {
	out, err := exec.Command(r.binary, args...).Output()
	if err != nil {
		return nil, fmt.Errorf("jobcar %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return out, nil
}

func (r *rig) decode(into any, args ...string) error {
	out, err := r.jobcar(args...)
	if err != nil {
		return err
	}
	return json.Unmarshal(out, into)
}

// connect returns a local client, and an operator's connection to the broker.
func (r *rig) connect(ctx context.Context) (*client.Client, *nats.Conn, error) {
	script, err := r.jobcar("env")
	if err != nil {
		return nil, nil, err
	}
	env := map[string]string{}
	for _, word := range strings.Fields(string(script)) {
		name, value, _ := strings.Cut(word, "=")
		env[name] = value
	}
	conn, err := nats.Connect(env["NATS_URL"], nats.UserInfo(env["NATS_USER"], env["NATS_PASSWORD"]))
	if err != nil {
		return nil, nil, err
	}
	c, err := client.Connect(ctx, client.Options{NoStart: true})
	return c, conn, err
}
