package integration

import (
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/fleet"
	"github.com/jobcar/jobcar/subjects"
)

// testFleet is stock servers, started from the files that `jobcar fleet init` wrote.
type testFleet struct {
	*world // the administrator's machine
	fleet.Made
	nodes []*node
}

type node struct {
	*world
	conf    string
	process *process
}

// newFleet starts one server on a free port.
func newFleet(t *testing.T) *testFleet {
	t.Helper()
	f := initFleet(newWorld(t), "--listen", "127.0.0.1:"+strconv.Itoa(freePorts(t, 1)[0]))
	f.startNodes()
	return f
}

// newCluster starts three, on loopback.
func newCluster(t *testing.T, flags ...string) *testFleet {
	t.Helper()
	w := newWorld(t)
	for _, port := range freePorts(t, 3) {
		flags = append(flags, "--node", "127.0.0.1:"+strconv.Itoa(port))
	}
	f := initFleet(w, flags...)
	f.startNodes()
	return f
}

var portsTaken atomic.Int32

// freePorts are below those that the system hands out, so that nothing takes one
// while its server is down. The port of a node's routes is free too.
func freePorts(t *testing.T, count int) (ports []int) {
	t.Helper()
	for tries := 0; len(ports) < count; tries++ {
		equal(t, tries < 1000, true)
		port := 20_000 + os.Getpid()%3*4000 + (os.Getpid()*31+int(portsTaken.Add(1)))%2000
		clients, err1 := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
		routes, err2 := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port+2000))
		for _, listener := range []net.Listener{clients, routes} {
			if listener != nil {
				check(t, listener.Close())
			}
		}
		if errors.Join(err1, err2) == nil {
			ports = append(ports, port)
		}
	}
	return ports
}

func initFleet(w *world, flags ...string) *testFleet {
	w.t.Helper()
	f := &testFleet{world: w, Made: reply[fleet.Made](w, append([]string{"fleet", "init", "fleet"}, flags...)...)}
	for _, conf := range f.Servers {
		f.nodes = append(f.nodes, &node{world: w, conf: conf})
	}
	return f
}

func (f *testFleet) startNodes() {
	for _, n := range f.nodes {
		n.run()
	}
}

// run returns once the server takes clients. Its log then goes to a file.
func (n *node) run() {
	n.t.Helper()
	log := n.conf + ".log"
	earlier, _ := os.ReadFile(log)
	if earlier == nil {
		check(n.t, os.WriteFile(log, nil, 0o600))
		n.t.Cleanup(func() {
			if text := readFile(n.t, log); n.t.Failed() {
				n.t.Logf("%s:\n%s", log, text[max(0, len(text)-12000):])
			}
		})
	}
	n.process = n.spawnProgram(natsServer(n.t), "-c", n.conf, "-l", log)
	eventually(n.t, n.conf+" is ready", func() bool {
		select {
		case <-n.process.done:
			n.t.Fatal(readFile(n.t, log))
		default:
		}
		return strings.Contains(readFile(n.t, log)[len(earlier):], "Server is ready")
	})
}

// creds makes a session's credentials.
func (f *testFleet) creds(session string, grants ...string) string {
	f.t.Helper()
	return reply[struct{ Creds string }](f.world, append([]string{"fleet", "creds", "fleet", session}, grants...)...).Creds
}

// member returns a machine that has one session's credentials.
func (f *testFleet) member(session string, grants ...string) *world {
	f.t.Helper()
	return f.machine(session, f.creds(session, grants...))
}

func (f *testFleet) machine(session, creds string) *world {
	f.t.Helper()
	return anotherWorld(f.t, "JOBCAR_SERVER="+f.URL, "JOBCAR_CREDS="+creds).as(session)
}

// dial connects with the credentials of a session, or the operator's.
func (f *testFleet) dial(session string, options ...nats.Option) *nats.Conn {
	f.t.Helper()
	conn, err := nats.Connect(f.URL, append(options, nats.UserCredentials(f.path("fleet/"+session+".creds")),
		nats.CustomInboxPrefix(subjects.ReplyPrefix(session)), nats.MaxReconnects(-1), nats.ReconnectWait(1e8),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	check(f.t, err)
	f.t.Cleanup(conn.Close)
	return conn
}

// streamInfo asks until the stream has a leader.
func streamInfo(t *testing.T, conn *nats.Conn, name subjects.Stream, options ...jetstream.StreamInfoOpt) (info *jetstream.StreamInfo) {
	t.Helper()
	js, err := jetstream.New(conn)
	check(t, err)
	eventually(t, string(name)+" answers", func() bool {
		stream, err := js.Stream(t.Context(), string(name))
		if err == nil {
			info, err = stream.Info(t.Context(), options...)
		}
		return err == nil && (info.Config.Replicas == 1 || info.Cluster.Leader != "")
	})
	return info
}

// leader returns the server that leads a stream.
func (f *testFleet) leader(conn *nats.Conn, name subjects.Stream) *node {
	f.t.Helper()
	conf := "/" + streamInfo(f.t, conn, name).Cluster.Leader + ".conf"
	return f.nodes[slices.IndexFunc(f.nodes, func(n *node) bool { return strings.HasSuffix(n.conf, conf) })]
}
