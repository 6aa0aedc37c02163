//go:build netns

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jobcar/jobcar/codec"
)

type composed struct {
	Command     []string
	Environment map[string]string
	Healthcheck struct{ Test []string }
	Build       struct{ Dockerfile string }
	Ports       []struct {
		HostIP string `json:"host_ip"`
	}
	Volumes []struct {
		Source, Target string
		ReadOnly       bool `json:"read_only"`
	}
}

// TestNetnsCompose runs each service's own command with its variables, volumes
// and host name, as plain processes. Local binaries replace the images.
func TestNetnsCompose(t *testing.T) {
	services := decode[struct{ Services map[string]composed }](t, tooling(t, "..", nil, "docker-compose", "config", "--format", "json")).Services
	dir := t.TempDir()
	hosts := map[string]host{}
	names := "127.0.0.1 localhost\n"
	for name := range services {
		hosts[name] = newHost(t)
		names += hosts[name].address + " " + name + "\n"
	}
	check(t, os.WriteFile(dir+"/hosts", []byte(names), 0o600))

	containers := map[string]*world{}
	for name, s := range services {
		mounts := fmt.Sprintf("mount --bind %s/hosts /etc/hosts; mount -t tmpfs tmpfs /srv;", dir)
		for _, v := range s.Volumes {
			check(t, os.MkdirAll(filepath.Join(dir, v.Source), 0o700))
			mounts += fmt.Sprintf("mkdir %s; mount --bind %s %s/%s %[1]s;", v.Target, map[bool]string{true: "-r"}[v.ReadOnly], dir, v.Source)
			if s.Build.Dockerfile != "" { // which has to make the directory, or the volume would be root's
				contains(t, readFile(t, "../"+s.Build.Dockerfile), " "+strings.TrimPrefix(v.Target, "/srv/"))
			}
		}
		for _, port := range s.Ports {
			equal(t, port.HostIP, "127.0.0.1")
		}
		w := &world{t: t, dir: dir, program: binary(), session: s.Environment["JOBCAR_SESSION"], within: hosts[name].within()}
		w.env = []string{"HOME=" + dir, "PATH=" + strings.Join([]string{binDir, filepath.Dir(natsServer(t)), filepath.Dir(natsCLI(t)), os.Getenv("PATH")}, ":")}
		for variable, value := range s.Environment {
			w.env = append(w.env, variable+"="+value)
		}
		// Every command of a container shares one mount namespace, as with `docker exec`.
		first := w.spawnProgram("unshare", "--mount", "sh", "-ec", mounts+" echo mounted; exec sleep infinity")
		first.until("mounted")
		w.within = []string{"nsenter", "--target", fmt.Sprint(first.cmd.Process.Pid), "--net", "--mount", "--wd"}
		containers[name] = w
	}
	start := func(name string, argv []string) *process {
		return containers[name].spawnProgram("sh", append([]string{"-c", `exec "$@" 2>&1`, "sh"}, argv...)...)
	}

	setUp := strings.Split(strings.ReplaceAll(strings.Join(services["init"].Command, "\x00"), "$$", "$"), "\x00")
	equal(t, start("init", setUp).exitStatus(), 0)
	creds := readFile(t, dir+"/hub-creds/user.creds")
	equal(t, []any{start("init", setUp).exitStatus(), readFile(t, dir+"/hub-creds/user.creds")}, []any{0, creds})
	running := map[string]*process{}
	for _, name := range []string{"nats1", "nats2", "nats3", "nats"} {
		running[name] = start(name, services[name].Command)
		if name != "nats" {
			running[name].until("Server is ready")
		}
	}
	for _, name := range []string{"hub", "runner1", "runner2"} {
		running[name] = start(name, services[name].Command)
		t.Cleanup(func() { containers[name].ok("down") })
		running[name].until(`"sidecar"`)
		equal(t, start(name, services[name].Healthcheck.Test[1:]).line(), "ok")
	}

	hub := containers["hub"]
	contains(t, reply[codec.StartReply](hub, "start", "--pool", "build", "uname -a", "ask a runner").Result.Result, "Linux")
	start("nats", []string{"nats", "micro", "ls"}).until("jobcar sidecar of session")

	// `docker compose stop` lets a runner finish its jobs.
	g := hub.gate()
	id := hub.start(g.wait(), "--pool", "build")
	open := g.reached()
	runner := running[*hub.get(id).Runner]
	check(t, runner.cmd.Process.Signal(syscall.SIGTERM))
	runner.until("draining")
	open()
	equal(t, []any{runner.exitStatus(), hub.receives(id).Results[0].Status}, []any{0, codec.Completed})
}
