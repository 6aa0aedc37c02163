package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar/client"
	"github.com/jobcar/jobcar/subjects"
)

// rig is the built jobcar with a home of its own, on default settings.
type rig struct {
	binary, home string
	// session is new for each rig, since several may share an external server.
	session string
	flags   []string
}

// newRig starts nothing. The flags are global ones, such as --server and --creds.
func newRig(binary, dir string, flags ...string) *rig {
	name := "bench-" + codec.RandomToken()[:8]
	return &rig{binary: binary, home: filepath.Join(dir, name), session: name, flags: flags}
}

func (b *bench) newRig() *rig { return newRig(b.binary, b.dir, strings.Fields(*extraFlags)...) }

func (r *rig) close() {
	_ = r.down(context.Background())
	_ = os.RemoveAll(r.home)
}

func (r *rig) down(context.Context) error { return complete(r.command("down")) }

func (r *rig) args(args ...string) []string {
	return slices.Concat([]string{"--home", r.home, "--session", r.session}, r.flags, args)
}

func (r *rig) command(args ...string) *exec.Cmd {
	return exec.Command(r.binary, r.args(args...)...)
}

func (r *rig) spawn(args ...string) work { return spawn(r.binary, r.args(args...)...) }

func (r *rig) jobcar(args ...string) ([]byte, error) {
	out, err := r.command(args...).Output()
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

// connect starts the sidecar, and returns a local client.
func (r *rig) connect(ctx context.Context) (*client.Client, error) {
	if _, err := r.jobcar("up"); err != nil {
		return nil, err
	}
	return client.Connect(ctx, client.Options{Home: r.home, Session: r.session, NoStart: true})
}

// dial connects to the rig's bus as `jobcar env` says.
func (r *rig) dial() (*nats.Conn, error) {
	script, err := r.jobcar("env")
	if err != nil {
		return nil, err
	}
	values, err := exec.Command("sh", "-c", "unset NATS_USER NATS_PASSWORD NATS_CREDS\n"+string(script)+
		"\n"+`printf '%s\n' "$NATS_URL" "$NATS_USER" "$NATS_PASSWORD" "$NATS_CREDS"`).Output()
	if err != nil {
		return nil, err
	}
	env := strings.Split(string(values), "\n")
	url := env[0]
	user := env[1]
	password := env[2]
	creds := env[3]
	if creds != "" {
		return nats.Connect(url, nats.UserCredentials(creds), nats.CustomInboxPrefix(subjects.ReplyPrefix(r.session)))
	}
	return nats.Connect(url, nats.UserInfo(user, password))
}

// services returns the pid of each that is running here, by role.
func (r *rig) services() (map[string]int, error) {
	var status struct{ Broker, Sidecar, Keeper struct{ PID int } }
	err := r.decode(&status, "status")
	pids := map[string]int{"sidecar": status.Sidecar.PID, "keeper": status.Keeper.PID}
	if status.Broker.PID != 0 {
		pids["broker"] = status.Broker.PID
	}
	return pids, err
}
