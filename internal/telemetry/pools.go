package telemetry

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/VictoriaMetrics/metrics"

	"github.com/jobcar/jobcar/codec"
)

// writePools writes the figures of `pool list`. If they cannot be read it writes none, since
// an autoscaler would take a zero for an empty pool.
func (m *Metrics) writePools(ctx context.Context, w io.Writer) {
	const timeout = 8 * time.Second // Prometheus gives a scrape 10 s
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var list *codec.PoolList
	if m.Bus.Conn.IsConnected() { // or else the other metrics would wait for the timeout
		list, _ = m.Pools(ctx, codec.PoolListParams{})
	}
	metrics.WriteGaugeUint64(w, "jobcar_pools_readable", uint64(oneIf(list != nil)))
	for _, gauge := range []struct {
		name  string
		value func(codec.Pool) float64
	}{
		{"queued", func(p codec.Pool) float64 { return float64(p.Queued) }},
		{"running", func(p codec.Pool) float64 { return float64(p.Running) }},
		{"runners", func(p codec.Pool) float64 { return float64(p.Runners) }},
		{"slots", func(p codec.Pool) float64 { return float64(p.Slots) }},
		{"oldest_seconds", func(p codec.Pool) float64 { return float64(p.OldestMS) / 1000 }},
		{"partial", func(p codec.Pool) float64 { return float64(oneIf(p.Partial)) }},
	} {
		for _, pool := range codec.OrZero(list).Pools {
			metrics.WriteGaugeFloat64(w, fmt.Sprintf("jobcar_pool_%s{pool=%q}", gauge.name, pool.Name), gauge.value(pool))
		}
	}
}
