// Package telemetry reports what a sidecar does to those who watch it: job events on the
// bus and in the log, Prometheus metrics, and a health check. No result depends on it.
package telemetry

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/VictoriaMetrics/metrics"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/job"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// eventDelay lets events share a write, and keeps them from waking the broker while it
// is storing a result.
const eventDelay = 20 * time.Millisecond

// Events announces each change of a job's status.
type Events struct {
	conn    *nats.Conn
	sidecar string
	log     *slog.Logger // nil unless log_level asks for these lines
	counts  *metrics.Set // nil unless metrics are served

	// sending keeps batches in order. It is taken before mu.
	sending sync.Mutex
	mu      sync.Mutex // no other lock is taken under it
	pending []job.Record
	timer   *time.Timer
}

// NewEvents returns the Events of a session's sidecar. Call Flush before closing conn.
func NewEvents(conn *nats.Conn, sidecar string, set *settings.Settings, log *slog.Logger) *Events {
	e := &Events{conn: conn, sidecar: sidecar}
	if set.LogLevel == "info" {
		e.log = log
	}
	if set.Metrics != "" {
		e.counts = metrics.NewSet()
	}
	return e
}

// JobChanged queues an event. It does not block.
func (e *Events) JobChanged(rec job.Record) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.pending = append(e.pending, rec)
	if len(e.pending) == 1 {
		e.timer = time.AfterFunc(eventDelay, e.Flush)
	}
}

// Flush sends the queued events.
func (e *Events) Flush() {
	e.sending.Lock()
	defer e.sending.Unlock()
	e.mu.Lock()
	pending := e.pending
	e.pending = nil
	if e.timer != nil {
		e.timer.Stop()
	}
	e.mu.Unlock()
	latest := make(map[string]int, len(pending))
	for i := range pending {
		latest[pending[i].ID] = i
	}
	for i := range pending {
		rec := &pending[i]
		// The result of a pool's job has all that an update would tell.
		outdated := rec.Pool != "" && latest[rec.ID] != i
		e.send(rec, outdated)
	}
}

// send ignores errors: an owner that misses an update asks for it.
func (e *Events) send(rec *job.Record, outdated bool) {
	body := marshal.Pack(rec.View())
	_ = e.conn.Publish(subjects.Event(rec.Owner, rec.ID, string(rec.Status), e.sidecar), body)
	// An owner elsewhere is told too, except of a job's end, which comes with its result.
	host := subjects.Host(rec.Owner)
	if host != e.sidecar && !outdated && !ids.IsJob(host) && (!rec.Ended() || rec.IsDaemon()) {
		_ = e.conn.Publish(subjects.JobUpdate(host, e.sidecar), body)
	}
	if e.counts != nil && rec.Outcome != nil && !rec.IsDaemon() {
		e.countEnd(rec)
	}
	if e.log != nil {
		e.log.Info("job "+string(rec.Status), "job", rec.ID, "owner", rec.Owner, "epoch", rec.Epoch,
			"cause", codec.OrZero(rec.Outcome).Cause, "traceparent", rec.Traceparent)
	}
}

var durationBuckets = []float64{0.01, 0.1, 1, 10, 60, 600, 3600}

func (e *Events) countEnd(rec *job.Record) {
	e.counts.GetOrCreateCounter(fmt.Sprintf("jobcar_jobs_ended_total{status=%q,cause=%q}", rec.Status, rec.Outcome.Cause)).Inc()
	if rec.StartedAt != 0 {
		duration := protocol.Millis(rec.FinishedAt - rec.StartedAt)
		e.counts.GetOrCreatePrometheusHistogramExt("jobcar_job_duration_seconds", durationBuckets).Update(duration.Seconds())
	}
}
