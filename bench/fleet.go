package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/fleet"
)

// Ways that need a second sidecar.
const (
	onRunner = "Go client, on another runner"
	inPool   = "Go client, through a pool"
)

// cluster measures each interface on three servers, beside the embedded broker.
func cluster(ctx context.Context, b *bench) error {
	if err := b.installServer(); err != nil {
		return err
	}
	specs := []Spec{bareSpec, jobcarSpec("embedded broker: "+goClient, goClient)}
	for _, way := range []string{goClient, overNATS, rawJSON, overMCP, cli, onRunner, inPool} {
		specs = append(specs, Spec{Name: way, Kind: "jobcar", Way: way, Servers: 3})
	}
	all, err := b.contest(ctx, specs, realDisk, *rounds, oneAtATime, together)
	if err != nil {
		return err
	}
	printResults("one at a time", all[0], p50Column, p99Column, countColumn, cpuColumn)
	printResults(togetherIs, all[1], rateColumn, p99Column, cpuColumn)
	fmt.Println("\nEach row has three servers of its own on this machine, which sync every write, and a session's own credentials.")

	s, err := startServers(ctx, b.binary, filepath.Join(b.dir, "cluster"), 3)
	if err != nil {
		return err
	}
	defer s.close()
	return b.timeCalls(ctx, "cluster: ", s.join)
}

// installServer puts the stock server that jobcar embeds beside the binary.
func (b *bench) installServer() error {
	if _, err := os.Stat(filepath.Join(b.dir, "nats-server")); err == nil {
		return nil
	}
	const module = "github.com/nats-io/nats-server/v2"
	cmd := exec.Command("sh", "-ec", `go install "$(go list -m -f '{{.Path}}@{{.Version}}' "$0")"`, module)
	cmd.Dir = ".."
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "GOBIN="+b.dir)
	return cmd.Run()
}

// servers is a running fleet.
type servers struct {
	*fleet.Fleet
	processes []*os.Process
	operator  string // a credentials file
}

func startServers(ctx context.Context, binary, dir string, count int, jetStreamOptions ...string) (*servers, error) {
	layout := fleet.Layout{Dir: dir}
	for range count {
		layout.Node = append(layout.Node, freeAddress())
	}
	if count == 1 {
		layout.Listen = layout.Node[0]
		layout.Node = nil
	}
	made, err := fleet.Init(ctx, layout)
	if err != nil {
		return nil, err
	}
	s := &servers{operator: made.Operator}
	for i, conf := range made.Servers {
		if err := addJetStreamOptions(conf, jetStreamOptions); err != nil {
			return nil, err
		}
		server := exec.Command(filepath.Join(filepath.Dir(binary), "nats-server"), "-c", conf)
		err = serve(ctx, server, dir, func() error {
			conn, err := nats.Connect(strings.Split(made.URL, ",")[i], nats.UserCredentials(made.Operator))
			conn.Close()
			return err
		})
		if err != nil {
			return nil, err
		}
		s.processes = append(s.processes, server.Process)
	}
	s.Fleet, err = fleet.Open(ctx, dir)
	return s, err
}

func (s *servers) close() {
	s.Close()
	for _, server := range s.processes {
		_ = server.Kill()
	}
}

// reserved keeps the sockets of freeAddress open until this process ends.
var reserved []net.PacketConn

// freeAddress has a port that is free together with that of a cluster's routes. Drivers start side
// by side, and a server binds its port only later. So each also binds the UDP port of the same
// number, which keeps every other call from choosing it.
func freeAddress() string {
	reserve := func(address string) bool {
		lock, err := net.ListenPacket("udp", address)
		if err != nil {
			return false
		}
		reserved = append(reserved, lock)
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	}
	at := func(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
	for {
		// Below the ports that Linux gives to outgoing connections.
		if port := 20_000 + rand.N(10_000); reserve(at(port)) && reserve(at(port+2000)) {
			return at(port)
		}
	}
}

const benchPool = "bench"

// join gives a rig credentials for the servers.
func (s *servers) join(r *rig) error { return s.joinAt(r, s.URL()) }

func (s *servers) joinAt(r *rig, url string) error {
	creds, err := s.Issue(fleet.Grant{Member: fleet.Member{Session: r.session}, Submit: []string{benchPool}, Serve: []string{benchPool}})
	r.flags = []string{"--server", url, "--creds", creds}
	return err
}

// joinCluster starts servers for r, and a runner if the way needs one. It returns the job to start.
func joinCluster(ctx context.Context, spec Spec, r *rig) (job codec.StartParams, err error) {
	s, err := startServers(ctx, spec.Binary, filepath.Join(spec.Dir, "fleet"), spec.Servers)
	job = nothing
	if err != nil {
		return job, err
	}
	defer s.Close()
	runner := newRig(spec.Binary, spec.Dir)
	err = errors.Join(s.join(r), s.join(runner))
	switch spec.Way {
	case onRunner:
		job.On = runner.session
	case inPool:
		job.Pool = benchPool
	default:
		return job, err
	}
	if err == nil {
		_, err = runner.jobcar("up", "--allow", r.session, "--pool", benchPool, "--pool_jobs", strconv.Itoa(inFlight))
	}
	return job, err
}

func addJetStreamOptions(conf string, options []string) error {
	text, err := os.ReadFile(conf)
	if err != nil || len(options) == 0 {
		return err
	}
	const block = "jetstream { "
	return os.WriteFile(conf, []byte(strings.Replace(string(text), block, block+strings.Join(options, ", ")+", ", 1)), 0o600)
}
