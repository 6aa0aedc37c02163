// Package broker is the embedded NATS server of a home. It listens only on
// loopback, requires a password that only its Unix socket gives out, and syncs
// every write before acknowledging it.
//
// It never starts without a stream that has messages on disk, and it reports any
// damage that it finds in one.
//
// Importing the package lets the program be launched as the broker.
package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/notify"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

const (
	user     = "operator"
	loopback = "127.0.0.1"
)

func init() { service.Define(service.Broker, serve) }

// serve is the main function of a broker process.
func serve(ctx context.Context, p service.Process) error {
	var spec bus.BrokerSpec
	if err := json.Unmarshal(p.Spec, &spec); err != nil {
		return err
	}
	lock, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer lock.Release()
	if lock.Copied {
		forgetOriginal(p.Slot)
	}

	log := newServerLog(p.Log)
	srv, address, err := start(p.Slot, log)
	if err != nil {
		return err
	}
	defer func() {
		if err := stopAndScrub(srv, p.Slot, address); err != nil {
			p.Log.Warn("removed messages stay in the broker's files for now", "error", err)
		}
	}()

	dialed := notify.New()
	var accepting sync.WaitGroup
	defer accepting.Wait()
	defer func() { _ = lock.Close() }()
	accepting.Go(func() { serveAddress(lock, address, dialed) })
	p.Ready()

	// The broker exits when two checks in a row find it without clients.
	wasIdle := false
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-log.failed:
			// After a failed write, as on a full disk, the server keeps the stream closed.
			// It also keeps using a damaged block. Only a restart repairs either, so exit,
			// and let a client start a new broker. The pause slows a loop of restarts.
			time.Sleep(time.Second)
			return err
		case <-dialed:
			wasIdle = false
		case <-time.After(spec.IdleAfter / 2):
			idle := srv.NumClients() == 0
			if idle && wasIdle {
				return nil
			}
			wasIdle = idle
		}
	}
}

// serveAddress writes the broker's address and password to each connection on its socket.
func serveAddress(listener net.Listener, address bus.Address, dialed notify.Notifier) {
	for {
		conn, err := service.Accept(listener)
		if err != nil {
			return
		}
		dialed.Notify()
		_, _ = conn.Write(marshal.JSON.Encode(address))
		_ = conn.Close()
	}
}

func start(slot service.Slot, log *serverLog) (*server.Server, bus.Address, error) {
	passwords, err := newPasswords(slot)
	if err != nil {
		log.log.Warn("cannot store the password's hash, so the password will not work after a restart", "error", err)
	}
	srv, err := startChecked(slot, log, passwords.current, func() (*server.Server, error) { return startServer(slot, log, passwords) })
	if err != nil {
		return nil, bus.Address{}, err
	}
	port := strconv.Itoa(srv.Addr().(*net.TCPAddr).Port)
	_ = os.WriteFile(slot.Path("port"), []byte(port), 0o600) // without it, the next run picks a new port
	return srv, bus.Address{Host: net.JoinHostPort(loopback, port), User: user, Password: passwords.current}, nil
}

func startServer(slot service.Slot, log *serverLog, passwords *passwords) (*server.Server, error) {
	srv, err := server.NewServer(&server.Options{
		ServerName: "jobcar", Host: loopback, Port: lastPort(slot), NoSigs: true, NoSystemAccount: true,
		CustomClientAuthentication: passwords,
		// In seconds. It is long, so that a sidecar that is suspended while it connects is not refused.
		AuthTimeout: 30,
		JetStream:   true, StoreDir: slot.Dir, SyncAlways: true, DisableJetStreamBanner: true,
		// By default the server's limit is a share of the free space, so on a nearly
		// full disk it would refuse to open its own store.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 20,
	})
	if err != nil {
		return nil, err
	}
	srv.SetLogger(log, false, false)
	srv.Start()
	if err := checkStarted(srv, slot, log); err != nil {
		srv.Shutdown()
		return nil, err
	}
	return srv, nil
}

// checkStarted fails if the server is not running, or has skipped a stream that has
// messages on disk. The server skips a stream that it cannot read, and a sidecar
// would then create that stream again, empty.
func checkStarted(srv *server.Server, slot service.Slot, log *serverLog) error {
	if srv.Addr() == nil || !srv.JetStreamEnabled() {
		return fmt.Errorf("the broker cannot start: %w", log.last())
	}
	dir := streamsDir(slot)
	report, err := srv.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	if err != nil {
		return err
	}
	loaded := map[string]bool{}
	for _, account := range report.AccountDetails {
		for _, stream := range account.Streams {
			loaded[stream.Name] = true
		}
	}
	for _, name := range subjects.Streams() {
		if !loaded[string(name)] && holdsMessages(filepath.Join(dir, string(name))) {
			return fmt.Errorf("the broker cannot read %s (%w); restore it, or move %s aside to start with new streams",
				filepath.Join(dir, string(name)), log.last(), filepath.Join(slot.Dir, server.JetStreamStoreDir))
		}
	}
	return nil
}

// holdsMessages reports whether a stream has data on disk. That distinguishes a
// damaged stream from one whose creation was interrupted.
func holdsMessages(streamDir string) bool {
	blocks, _ := os.ReadDir(filepath.Join(streamDir, "msgs"))
	for _, block := range blocks {
		if stat, err := block.Info(); err == nil && filepath.Ext(block.Name()) == ".blk" && stat.Size() > 0 {
			return true
		}
	}
	return false
}

// URL returns where the broker of slot last listened.
func URL(slot service.Slot) string {
	port, _ := os.ReadFile(slot.Path("port")) // absent while it first starts
	return bus.Address{Host: net.JoinHostPort(loopback, string(port))}.URL()
}

// lastPort returns the previous run's port if that is free, so that the output of
// `jobcar env` stays valid. Otherwise it lets the server choose.
func lastPort(slot service.Slot) int {
	text, _ := os.ReadFile(slot.Path("port"))
	if port, err := strconv.Atoi(string(text)); err == nil && port > 0 {
		if probe, err := net.Listen("tcp", net.JoinHostPort(loopback, string(text))); err == nil && probe.Close() == nil {
			return port
		}
	}
	return server.RANDOM_PORT
}
