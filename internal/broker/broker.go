// Package broker is the embedded NATS server of a home. It listens on loopback
// only, needs a password from its socket, and syncs every write before
// acknowledging it.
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

func serve(ctx context.Context, p service.Process) error {
	var spec bus.BrokerSpec
	if err := json.Unmarshal(p.Spec, &spec); err != nil {
		return err
	}
	tenancy, err := p.Slot.Acquire(ctx, service.HandoverTimeout)
	if err != nil {
		return err
	}
	defer tenancy.Release()
	if tenancy.Copied {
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

	asked := notify.New()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer func() { _ = tenancy.Close() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	helpers.Go(func() { tell(tenancy, address, asked) })
	p.Ready()

	for unused := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case err := <-log.failed:
			// A stream stays shut after a failed write, as on a full disk, and a
			// damaged block stays in use. Only a restart mends either,
			// and the pause keeps restarts from spinning.
			time.Sleep(time.Second)
			return err
		case <-asked:
			unused = false
		case <-time.After(spec.IdleAfter / 2):
			if unused && srv.NumClients() == 0 {
				return nil
			}
			unused = srv.NumClients() == 0
		}
	}
}

// tell gives the address to whoever the listener accepts.
func tell(listener net.Listener, address bus.Address, asked notify.Notifier) {
	for {
		conn, err := service.Accept(listener)
		if err != nil {
			return
		}
		asked.Notify()
		_, _ = conn.Write(marshal.JSON.Encode(address))
		_ = conn.Close()
	}
}

func start(slot service.Slot, log *serverLog) (*server.Server, bus.Address, error) {
	passwords, err := newPasswords(slot)
	if err != nil {
		log.log.Warn("this run's password will not outlast it", "error", err)
	}
	srv, err := startChecked(slot, log, passwords.current, func() (*server.Server, error) { return startServer(slot, log, passwords) })
	if err != nil {
		return nil, bus.Address{}, err
	}
	port := strconv.Itoa(srv.Addr().(*net.TCPAddr).Port)
	_ = os.WriteFile(slot.Path("port"), []byte(port), 0o600) // only a preference
	return srv, bus.Address{Host: net.JoinHostPort(loopback, port), User: user, Password: passwords.current}, nil
}

func startServer(slot service.Slot, log *serverLog, passwords *passwords) (*server.Server, error) {
	srv, err := server.NewServer(&server.Options{
		ServerName: "jobcar", Host: loopback, Port: lastPort(slot), NoSigs: true, NoSystemAccount: true,
		CustomClientAuthentication: passwords,
		// A sidecar that was suspended as it connected should not be turned away.
		AuthTimeout: 30,
		JetStream:   true, StoreDir: slot.Dir, SyncAlways: true, DisableJetStreamBanner: true,
		// Left to itself the server takes a share of the free space as its limit,
		// and would refuse its own store on a disk that has filled.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 20,
	})
	if err != nil {
		return nil, err
	}
	srv.SetLogger(log, false, false)
	srv.Start()
	if err := ready(srv, slot, log); err != nil {
		srv.Shutdown()
		return nil, err
	}
	return srv, nil
}

// ready refuses to go on without a stream that is on disk. The server skips one
// that it cannot read, and a sidecar would then create it anew, empty.
func ready(srv *server.Server, slot service.Slot, log *serverLog) error {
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

// holdsMessages tells a damaged stream from one whose creation was cut short.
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

// lastPort returns the port of the last run if it is free, so that the output
// of `jobcar env` stays good.
func lastPort(slot service.Slot) int {
	text, _ := os.ReadFile(slot.Path("port"))
	if port, err := strconv.Atoi(string(text)); err == nil && port > 0 {
		if probe, err := net.Listen("tcp", net.JoinHostPort(loopback, string(text))); err == nil && probe.Close() == nil {
			return port
		}
	}
	return server.RANDOM_PORT
}
