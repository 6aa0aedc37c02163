//go:build tools

package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// shell starts a script with the nats CLI on PATH, and the operator's variables.
func (w *world) shell(script string) *process {
	w.t.Helper()
	return w.with("NATS="+natsCLI(w.t)).spawnProgram("/bin/sh", "-c", `PATH="${NATS%/*}:$PATH"; eval "$(jobcar env)"; exec 2>&1; `+script)
}

func TestNATSCLI(t *testing.T) {
	w := newWorld(t)
	watcher := w.shell(`nats sub 'jobcar.>' --translate 'jobcar decode'`)
	watcher.until("Subscribing on")
	job := decode[codec.StartReply](t, w.shell(
		`nats req --raw jobcar.req.alice.alice.start '{"command":"echo from nats","description":"run the tests","background":true}'`).line())
	watcher.until(`"jobcar.result.alice.1.alice.`)
	watcher.until("Jobcar-Epoch: 1")
	contains(t, watcher.until(`"results"`), job.JobID, `"result":"from nats\n"`)
	w.shell("nats micro ls").until("jobcar sidecar of session alice")

	// Watching consumed nothing, and a reply only offers.
	batch := decode[codec.Batch](t, w.shell(`nats req --raw jobcar.req.alice.alice.inbox '{}'`).line())
	equal(t, jobsOf(batch), []string{job.JobID})
	equal(t, w.inbox("--peek").DeliveryID, batch.DeliveryID)
	w.shell(fmt.Sprintf(`nats req --raw jobcar.req.alice.alice.ack '{"delivery_id":%q}'`, batch.DeliveryID)).until(`"consumed":true`)
	w.inboxIsEmpty()
}

func TestRecipes(t *testing.T) {
	f := newCluster(t)
	hub := f.member("hub", "--submit", "build")
	runner := f.member("build-1", "--serve", "build")
	runner.ok("up", "--pool", "build", "--allow", "hub")
	hub.finished("echo from an earlier conversation")
	hub.ok("session", "new")
	admin := f.with("PATH="+binDir+":"+filepath.Dir(natsCLI(t))+":"+os.Getenv("PATH"), "NATS_URL="+f.URL, "NATS_CREDS="+f.Operator)
	blocks := shellBlocks(t, "recipes.md")
	equal(t, len(blocks) > 8, true)
	admin.runBlocks(blocks...)
}

// writeCertificate writes a self-signed certificate for loopback. Cluster routes use it as client and as server.
func writeCertificate(t *testing.T, dir string) *x509.CertPool {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	roots := x509.NewCertPool()
	check(t, os.WriteFile(dir+"/cert.pem", certificate, 0o600))
	check(t, os.WriteFile(dir+"/key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	roots.AppendCertsFromPEM(certificate)
	return roots
}

func TestClusterOverTLS(t *testing.T) {
	dir := t.TempDir()
	roots := writeCertificate(t, dir)
	f := newCluster(t, "--cert", dir+"/cert.pem", "--key", dir+"/key.pem", "--ca", dir+"/cert.pem")

	alice := f.member("alice", "--submit", "gpu")
	alice.fails(codec.Unavailable, "certificate", "up")
	alice.ok("--tls_ca", dir+"/cert.pem", "up")
	runner := anotherWorld(t).as("runner")
	tooling(t, runner.dir, runner.env, natsCLI(t), "context", "save", "fleet", "--server", f.URL, "--creds", f.creds("runner", "--serve", "gpu"), "--tlsca", dir+"/cert.pem")
	runner.ok("--context", "fleet", "up", "--pool", "gpu")
	alice.receives(alice.start("true", "--pool", "gpu"))

	operator := f.dial("operator", nats.Secure(&tls.Config{RootCAs: roots}))
	for i := range 5 {
		f.member(fmt.Sprint("more-", i)).ok("--tls_ca", dir+"/cert.pem", "run", "true")
	}
	for _, name := range subjects.Streams() {
		info := streamInfo(t, operator, name)
		equal(t, []int{info.Config.Replicas, len(info.Cluster.Replicas), info.State.Consumers}, []int{3, 2, map[bool]int{true: 1}[name == subjects.PoolStream || name == subjects.QueuedStream]})
	}
	account, err := operator.Request("$JS.API.INFO", nil, stepTimeout)
	check(t, err)
	contains(t, string(account.Data), `"streams":9,"consumers":2`)

	g := alice.gate()
	id := alice.start(g.wait(), "--pool", "gpu")
	open := g.reached()
	f.leader(operator, subjects.ResultStream).process.kill()
	open()
	eventually(t, "the result arrives", func() bool {
		out, _ := alice.try("inbox", "--wait_ms", "60000") // a call gives up on a ledger that has no leader yet
		return strings.Contains(out, id)
	})
	f.ok("--tls_ca", dir+"/cert.pem", "fleet", "revoke", "fleet", "more-0")
}
