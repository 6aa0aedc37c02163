//go:build slow

package integration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

func TestAFullResultStreamSaysSoAndLosesNothing(t *testing.T) {
	s := newSite(t)
	address := s.server(withJetStream + s.account("max_file: 1MB"))
	hub := s.user("hub", address)
	var started []string
	var gates []gate
	for range 8 { // results of 30 KB each, for a stream of 120 KB
		gates = append(gates, hub.gate())
		started = append(started, hub.start(gates[len(gates)-1].wait()+"; "+largeJob))
	}
	for i, g := range gates {
		g.open()
		hub.awaitEnd(started[i])
	}
	last := started[len(started)-1]
	hub.fails(codec.ResourceExhausted, "JOBCAR_RESULTS is at its max_bytes", "wait", last, "--timeout_ms", "60000")
	hub.fails(codec.ResourceExhausted, "JOBCAR_RESULTS", "start", "true", "refused")
	report, _ := hub.try("doctor") // it fails
	contains(t, report, "stream JOBCAR_RESULTS is the fullest")

	var received []string
	eventually(t, "every result comes", func() bool {
		if out, err := hub.try("inbox", "--wait_ms", "1000"); err == nil {
			received = append(received, jobsOf(decode[codec.Batch](t, out))...)
		}
		return len(received) >= len(started)
	})
	equal(t, slices.Sorted(slices.Values(received)), slices.Sorted(slices.Values(started)))
	admin := s.connect("admin:x@" + address)
	eventually(t, "their room is free", func() bool { return streamInfo(t, admin, subjects.ResultStream).State.Bytes < 4<<10 })
	hub.receives(hub.start("true"))
}

func TestAFullLedgerIsTrimmed(t *testing.T) {
	s := newSite(t)
	address := s.server(withJetStream)
	js := s.awaitJetStream(address, subjects.APIPrefix)
	config := operatorsStream(subjects.LedgerStream)
	config.MaxBytes = 3 << 10
	_, err := js.CreateStream(t.Context(), config)
	check(t, err)
	w := s.trusting("hub", address)
	for range 12 {
		w.receives(w.start("true"))
	}
	equal(t, streamInfo(t, js.Conn(), subjects.LedgerStream).State.FirstSeq > 1, true)
	pending := w.finished("true")
	w.kill("sidecar")
	w.receives(pending)
	report, _ := w.try("doctor") // it may find the ledger nearly full
	contains(t, report, "no damage has been found")
}

func TestAFullStreamOnAClusterCanBeEmptied(t *testing.T) {
	s := newSite(t)
	accounts := s.account("")
	addresses, _ := s.cluster("one", func(int) string { return accounts })
	conn := s.connect(strings.Join(addresses, ","), nats.UserInfo("hub", "x"), nats.CustomInboxPrefix(subjects.ReplyPrefix("hub")))
	connection := &bus.Connection{Conn: conn, Session: "hub"}
	connection.Settings.StreamBytes = 8 << 10
	ctx, cancel := context.WithTimeout(t.Context(), stepTimeout)
	defer cancel()
	b, err := bus.Open(ctx, connection, slog.New(slog.DiscardHandler), nil)
	check(t, err)
	defer b.Close()
	// These are smaller than the write that removes one, so they leave no room for that.
	var last bus.Ref
	for i := 0; ; i++ {
		ref, err := b.Put(ctx, subjects.ResultStream, bus.Write{Subject: subjects.Result("hub", 1, "hub", fmt.Sprint(i)), Body: marshal.Pack(codec.None{}), FailIfFull: true})
		if errors.Is(err, bus.ErrFull) {
			break
		}
		check(t, err)
		last = ref
	}
	check(t, b.Erase(ctx, subjects.ResultStream, last))
}

func TestStreamsThatDoNotFitAreRefused(t *testing.T) {
	s := newSite(t)
	address := s.server(withJetStream + s.account(""))
	js := s.awaitJetStream("admin:x@"+address, subjects.APIPrefix)
	hub := s.user("hub", address)
	for mention, change := range map[string]func(*jetstream.StreamConfig){
		"discard policy must be new": func(c *jetstream.StreamConfig) { c.Discard = jetstream.DiscardOld },
		"max_age":                    func(c *jetstream.StreamConfig) { c.MaxAge = stepTimeout },
		"max_msgs_per_subject":       func(c *jetstream.StreamConfig) { c.MaxMsgsPerSubject = 100 },
		"file storage":               func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
		"allow_rollup_hdrs":          func(c *jetstream.StreamConfig) { c.AllowRollup = true },
		"would leak": func(c *jetstream.StreamConfig) {
			c.RePublish = &jetstream.RePublish{Source: "jobcar.>", Destination: "copy.>"}
		},
	} {
		config := operatorsStream(subjects.LedgerStream)
		change(&config)
		_, err := js.CreateStream(t.Context(), config)
		check(t, err)
		hub.fails(codec.Unavailable, mention, "up")
		check(t, js.DeleteStream(t.Context(), config.Name))
	}
}

func TestDoctorChecksTheBusThatWasAskedFor(t *testing.T) {
	s := newSite(t)
	const feed = "_JOBCAR.feed.jobcar.result.*.*.*.hub.*"
	address := s.server(withJetStream + strings.ReplaceAll(s.account(""), feed, "other"))
	url := "nats://hub:x@" + address
	hub := s.as("hub")
	hub.ok("up")
	for mention, flags := range map[string][]string{"subscribe _JOBCAR.feed.jobcar.result": {"--server", url}, "$JS.none.API": {"--server", url, "--js_domain", "none"}} {
		_, err := hub.try(append(flags, "up")...)
		equal(t, err != nil, true)
		report, err := hub.try("doctor")
		equal(t, err != nil, true)
		contains(t, report, mention)
	}
	hub.ok("up")
	contains(t, hub.ok("doctor"), "the embedded broker")
}

func TestAServerThatRefusesDirectConsumersIsNamed(t *testing.T) {
	s := newSite(t)
	address := s.server(withJetStream)
	conn := s.connect(address)
	// This stands in for a later server: it passes on every request, except one for a consumer.
	_, err := conn.Subscribe("LATER.>", func(m *nats.Msg) {
		if strings.HasPrefix(m.Subject, "LATER.CONSUMER.CREATE") {
			_ = m.Respond([]byte(`{"error":{"code":400,"err_code":10025,"description":"invalid JSON: unknown field direct"}}`))
		} else {
			_ = conn.PublishRequest(subjects.APIPrefix+strings.TrimPrefix(m.Subject, "LATER"), m.Reply, m.Data)
		}
	})
	check(t, errors.Join(err, conn.Flush()))
	s.trusting("hub", address).fails(codec.Unavailable, "refuses the direct consumer", "--js_api_prefix", "LATER", "up")
}
