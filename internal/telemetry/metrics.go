package telemetry

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/jobtable"
	"github.com/jobcar/jobcar/internal/retention"
	"github.com/jobcar/jobcar/internal/runner"
	"github.com/jobcar/jobcar/internal/session"
)

// Metrics serves /metrics and /healthz from the parts of a sidecar.
type Metrics struct {
	Bus      *bus.Bus
	Root     *session.Session
	Sessions *session.Manager
	Table    *jobtable.Table
	Runner   *runner.Runner
	Outbox   *delivery.Outbox
	Disk     *retention.Disk
	Events   *Events
	// Pools is nil if the figures of pools are left out.
	Pools func(context.Context, codec.PoolListParams) (*codec.PoolList, error)
	// Accepting ends when the sidecar drains.
	Accepting context.Context
}

// Serve listens on address, which is HOST:PORT, until stop is called.
func (m *Metrics) Serve(address string) (stop func(), err error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("metrics must be HOST:PORT, such as 127.0.0.1:9464: %v", err)
	}
	host = cmp.Or(host, "127.0.0.1") // listening on every interface has to be asked for
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("metrics: %v", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", m.serveHealth)
	mux.HandleFunc("GET /metrics", m.serveMetrics)
	httpServer := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = httpServer.Serve(listener) }) // it returns when it is closed
	return func() {
		_ = httpServer.Close()
		serving.Wait()
	}, nil
}

func (m *Metrics) serveMetrics(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	gauge := func(name string, value int) { metrics.WriteGaugeUint64(w, "jobcar_"+name, uint64(value)) }
	load, _ := m.Runner.Load()
	pending, _ := m.Root.Inbox.Pending()
	backlogBytes, deadLetters := m.Root.Inbox.Backlog()
	remoteJobs := 0
	for _, jobIDs := range m.Table.RemoteByRunner() {
		remoteJobs += len(jobIDs)
	}
	gauge("jobs_running", load.Jobs-load.Queued)
	gauge("jobs_queued", load.Queued)
	gauge("jobs_elsewhere", remoteJobs)
	gauge("daemons_running", load.Daemons)
	gauge("results_unpublished", m.Outbox.Unpublished(""))
	gauge("results_pending", pending)
	gauge("dead_letters", deadLetters)
	gauge("backlog_bytes", backlogBytes)
	gauge("bus_connected", oneIf(m.Bus.Conn.IsConnected()))
	gauge("draining", oneIf(m.Accepting.Err() != nil))
	metrics.WriteCounterUint64(w, "jobcar_results_consumed_total", uint64(m.Sessions.Consumed()))
	metrics.WriteCounterUint64(w, "jobcar_bus_reconnects_total", m.Bus.Conn.Stats().Reconnects)
	if m.Pools != nil {
		m.writePools(r.Context(), w)
	}
	m.Events.counts.WritePrometheus(w)
	metrics.WriteProcessMetrics(w)
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// serveHealth says whether a job could be started now, and its result published.
func (m *Metrics) serveHealth(w http.ResponseWriter, r *http.Request) {
	const timeout = 2 * time.Second
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	_, err := delivery.ReadSessionInfo(ctx, m.Bus, m.Root.Name)
	if err == nil {
		err = cmp.Or(m.Bus.Full(), m.Disk.Check(ctx))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // it fails only if the asker has gone
}
