package sidecar

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/delivery"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/store"
)

// tally counts what has happened since the sidecar started.
type tally struct {
	set      *metrics.Set // nil unless metrics are served
	consumed atomic.Int64
}

var durationBuckets = []float64{0.01, 0.1, 1, 10, 60, 600, 3600}

func (t *tally) count(rec store.Record) {
	if t.set == nil || rec.Outcome == nil || rec.Daemon != nil {
		return
	}
	t.set.GetOrCreateCounter(fmt.Sprintf("jobcar_jobs_ended_total{status=%q,cause=%q}", rec.Status, rec.Outcome.Cause)).Inc()
	if rec.StartedAt != 0 {
		t.set.GetOrCreatePrometheusHistogramExt("jobcar_job_duration_seconds", durationBuckets).Update(protocol.Millis(rec.FinishedAt - rec.StartedAt).Seconds())
	}
}

// serveMetrics answers Prometheus and health checks, if that was asked for.
func (s *Sidecar) serveMetrics() error {
	if s.cfg.Settings.Metrics == "" {
		return nil
	}
	host, port, err := net.SplitHostPort(s.cfg.Settings.Metrics)
	if err != nil {
		return codec.InvalidArgument.Errorf("metrics must be HOST:PORT, such as 127.0.0.1:9464: %v", err)
	} else if host == "" { // every interface has to be asked for by name
		host = "127.0.0.1"
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return codec.InvalidArgument.Errorf("metrics: %v", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", s.serveHealth)
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		s.writeMetrics(w)
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: arrivalPatience, IdleTimeout: time.Minute}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it ends when it is closed
	s.undo = append(s.undo, serving.Wait, func() { _ = server.Close() })
	return nil
}

func (s *Sidecar) writeMetrics(w io.Writer) {
	load, _ := s.runner.Load()
	pending, _ := s.root.inbox.Pending()
	bytes, letters := s.root.inbox.Backlog()
	elsewhere := 0
	for _, ids := range s.runner.Elsewhere() {
		elsewhere += len(ids)
	}
	for _, gauge := range []struct {
		name  string
		value int
	}{
		{"jobs_running", load.Jobs - load.Queued}, {"jobs_queued", load.Queued}, {"jobs_elsewhere", elsewhere}, {"daemons_running", load.Daemons},
		{"results_unpublished", s.outbox.Unpublished("")}, {"results_pending", pending}, {"dead_letters", letters}, {"backlog_bytes", bytes},
		{"bus_connected", map[bool]int{true: 1}[s.bus.Conn.IsConnected()]}, {"draining", map[bool]int{true: 1}[s.intake.Err() != nil]},
	} {
		metrics.WriteGaugeUint64(w, "jobcar_"+gauge.name, uint64(gauge.value))
	}
	metrics.WriteCounterUint64(w, "jobcar_results_consumed_total", uint64(s.events.tally.consumed.Load()))
	metrics.WriteCounterUint64(w, "jobcar_bus_reconnects_total", s.bus.Conn.Stats().Reconnects)
	s.events.tally.set.WritePrometheus(w)
	metrics.WriteProcessMetrics(w)
}

// serveHealth says whether a job could be started now, and its result published.
func (s *Sidecar) serveHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), leavePatience)
	defer cancel()
	_, err := delivery.ReadSessionInfo(ctx, s.bus, s.cfg.Session)
	if err == nil {
		err = s.runner.MakeRoomFor(ctx, 0)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // the asker has gone
}
