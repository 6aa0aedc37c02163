//go:build tools

package integration

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
)

// under returns the world as seen from inside a sandbox.
func (w *world) under(sandbox ...string) *world {
	other := *w
	other.within = sandbox
	return &other
}

// readOnlyBox is a sandbox in which nothing can be written.
func readOnlyBox(more ...string) []string {
	return slices.Concat([]string{"bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--die-with-parent"}, more)
}

var ownProcesses = []string{"--unshare-pid", "--proc", "/proc"}

func TestNoServiceStartsInASandbox(t *testing.T) {
	w := newWorld(t)
	writable := []string{"--bind", w.dir, w.dir}
	// With the network on, Codex sets no variable, and only the name of process 1 tells of its sandbox.
	likeCodex := []string{"--as-pid-1", "bash", "-c", `exec -a codex-linux-sandbox sh -c '"$@"; exit' sh "$@"`, "bash"}
	for _, sandbox := range [][]string{
		readOnlyBox(), readOnlyBox(writable...), readOnlyBox(slices.Concat(writable, ownProcesses)...), readOnlyBox(slices.Concat(writable, ownProcesses, likeCodex)...),
	} {
		for _, args := range [][]string{{"start", "--background", "sleep 600", "x"}, {"list"}, {"session", "list"}, {"up"}, {"serve"}, {"status"}, {"env", "--json"}} {
			w.under(sandbox...).fails(codec.PermissionDenied, "outside the sandbox", args...)
		}
	}
	equal(t, servicesOf(w), map[string]int{})

	lasting := w.with("JOBCAR_SERVE_IN_SANDBOX=1").under(readOnlyBox(slices.Concat(writable, ownProcesses)...)...)
	equal(t, *reply[codec.StartReply](lasting, "start", "echo inside", "x").OutputTail, "inside\n")
}

func TestTheSocketIsNoWayOutOfASandbox(t *testing.T) {
	w := newWorld(t)
	shell := w.start("sh", "--pty")
	before := w.service("sidecar")
	escape := "touch " + w.path("escaped")
	// The variable switches off what the caller checks for itself.
	bold := w.with("JOBCAR_SERVE_IN_SANDBOX=1")
	for _, sandbox := range [][]string{readOnlyBox(), readOnlyBox(ownProcesses...), {"unshare", "--map-root-user", "--net"}, {"setpriv", "--no-new-privs"}} {
		caller := bold.under(sandbox...)
		for _, args := range [][]string{
			{"start", escape, "x"}, {"daemon", "start", escape, "x"}, {"input", shell, "--text", escape, "--keys", "Enter"}, {"stop", shell}, {"env", "--json"},
		} {
			caller.fails(codec.PermissionDenied, "outside the sandbox", args...)
		}
		equal(t, caller.get(shell).Status, codec.Running)
	}
	for _, args := range [][]string{{"status"}, {"down"}} {
		bold.under(readOnlyBox(ownProcesses...)...).fails(codec.PermissionDenied, "cannot be seen from here", args...)
	}
	for _, args := range [][]string{{"up", "--max_jobs", "1"}, {"down"}} {
		bold.under("setpriv", "--no-new-privs").fails(codec.PermissionDenied, "outside the sandbox", args...)
	}
	_, err := os.Stat(w.path("escaped"))
	equal(t, errors.Is(err, os.ErrNotExist), true)
	equal(t, w.service("sidecar"), before)
}

// socat is the peer, so that no check of a jobcar client comes first.
func TestBrokerAndKeeperHangUpOnAConfinedPeer(t *testing.T) {
	w := newWorld(t)
	g := w.gate()
	server := w.spawn("serve")
	server.line()
	w.start(g.wait())
	defer g.reached()()
	check(t, server.cmd.Process.Signal(os.Interrupt)) // a keeper serves one peer at a time
	server.exitStatus()

	said := func(w *world, socket string) string { // until the service hangs up
		ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
		defer cancel()
		out, err := w.command(ctx, "socat", "-u", "UNIX-CONNECT:"+socket, "-").Output()
		check(t, err)
		return string(out)
	}
	broker := filepath.Join(w.home, "broker", "broker.sock")
	contains(t, said(w, broker), "password")
	for _, socket := range []string{broker, home.Home(w.home).Session(w.session).Keeper().Path("sock")} {
		equal(t, said(w.under(readOnlyBox()...), socket), "")
	}
}

func TestASandboxedJobTalksButStartsNothing(t *testing.T) {
	w := newWorld(t)
	inside := strings.Join(readOnlyBox(ownProcesses...), " ") + " --unshare-net jobcar "
	id := w.finished(inside+`start true x; `+inside+`hub send --to alice --message hello && `+inside+`yield --data '{"done":true}'`, "--type", "task")
	contains(t, w.ok("logs", id), `"permission_denied"`, `"state":"final"`)
	contains(t, w.ok("inbox"), "hello", `"done":true`)
}

func TestAContainerIsNoSandbox(t *testing.T) {
	container := newWorld(t).under("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child", "setpriv", "--no-new-privs")
	out, err := container.command(t.Context(), "/bin/sh", "-ec", `jobcar start 'echo in a container' x; jobcar env; jobcar down`).CombinedOutput()
	contains(t, string(out), `in a container\n`, "NATS_PASSWORD")
	check(t, err)
}
