package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
)

func scrape(t *testing.T, url string) string {
	t.Helper()
	answer, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get(url)
	check(t, err)
	defer func() { _ = answer.Body.Close() }()
	body, err := io.ReadAll(answer.Body)
	check(t, err)
	return answer.Status + "\n" + string(body)
}

func TestMetricsHealthAndLogs(t *testing.T) {
	f := newFleet(t)
	alice := f.member("alice")
	address := fmt.Sprint("127.0.0.1:", freePorts(t, 1)[0])
	alice.fails(codec.InvalidArgument, "HOST:PORT", "up", "--metrics", "9464")
	alice.fails(codec.InvalidArgument, "text, json", "up", "--log_format", "xml")
	served := alice.spawnProgram("/bin/sh", "-c", `exec jobcar serve --log_format json --log_level info --metrics `+address+` 2>&1`)
	served.until(`"sidecar"`)
	alice.receives(alice.finished("true"))
	failed := alice.finished("exit 3")
	line := decode[map[string]any](t, served.until("job failed"))
	equal(t, []any{line["level"], line["session"], line["job"], line["cause"]}, []any{"INFO", "alice", failed, "exited"})

	alice.start("sleep 600")
	alice.inbox("--peek")
	contains(t, scrape(t, "http://"+address+"/metrics"), "\njobcar_jobs_running 1\n", "\njobcar_results_pending 1\n", "\njobcar_results_consumed_total 1\n",
		`jobcar_jobs_ended_total{status="failed",cause="exited"} 1`, `jobcar_job_duration_seconds_bucket{le="+Inf"} 2`, "\njobcar_bus_connected 1\n")
	contains(t, scrape(t, "http://"+address+"/healthz"), "200 OK")
	f.nodes[0].process.kill()
	contains(t, scrape(t, "http://"+address+"/healthz"), "503")
	f.nodes[0].run()
	eventually(t, "it is healthy again", func() bool { return strings.HasPrefix(scrape(t, "http://"+address+"/healthz"), "200") })
	alice.ok("down")
}

func TestTraceContextFollowsAJob(t *testing.T) {
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	w := newWorld(t)
	w.as("runner").ok("up", "--allow", "alice", "--pool", "gpu")
	conn := w.bus()
	results, err := conn.SubscribeSync("jobcar.result.alice.>")
	check(t, err)
	byHeader := func(subject string) {
		_, err := conn.RequestMsg(&nats.Msg{Subject: subject, Header: nats.Header{"traceparent": {trace}},
			Data: []byte(`{"command":"printf $TRACEPARENT","description":"x","background":true}`)}, stepTimeout)
		check(t, err)
	}
	for _, start := range []func(){
		func() { w.start("printf $TRACEPARENT", "--traceparent", trace, "--pool", "gpu") },
		func() { w.with("TRACEPARENT="+trace).start("printf $TRACEPARENT", "--on", "runner") },
		func() { byHeader("jobcar.req.alice.alice.start") },
		func() { byHeader("jobcar.pool.gpu.alice") },
	} {
		start()
		r := w.inbox("--wait_ms", "60000").Results[0]
		stored, err := results.NextMsg(stepTimeout)
		check(t, err)
		equal(t, []string{r.Result, r.Traceparent, w.get(r.JobID).Traceparent, stored.Header.Get("traceparent")}, []string{trace, trace, trace, trace})
	}
	w.fails(codec.InvalidArgument, "traceparent must be", "start", "true", "x", "--traceparent", trace+"\r\nNats-Rollup: all")
	equal(t, w.get(w.with("TRACEPARENT=nonsense").start("true")).Traceparent, "")
}
