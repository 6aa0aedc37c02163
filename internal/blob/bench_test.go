package blob_test

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/internal/blob"
	"github.com/jobcar/jobcar/internal/bus/bustest"
)

// BenchmarkAgainstTheObjectStore moves 256 MB each way, with this package and with the
// object store that `nats object` uses, on one server that syncs every write. It reports
// this package's rate as a multiple of the object store's.
func BenchmarkAgainstTheObjectStore(b *testing.B) {
	ctx := b.Context()
	conn := bustest.Open(b, bustest.StartServer(b, func(o *server.Options) { o.SyncAlways = true }))
	s := blob.New(conn)
	objects, err := conn.JetStream().CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "peer"})
	if err != nil {
		b.Fatal(err)
	}
	data := randomBytes(256_000_000)
	var ourPut, theirPut, ourGet, theirGet time.Duration
	timed := func(total *time.Duration, step func() error) {
		start := time.Now()
		if err := step(); err != nil {
			b.Fatal(err)
		}
		*total += time.Since(start)
	}
	readToEnd := func(r io.ReadCloser, err error) error {
		if err != nil {
			return err
		}
		defer func() { _ = r.Close() }()
		_, err = io.Copy(io.Discard, r)
		return err
	}
	for b.Loop() {
		var ref blob.Ref
		timed(&ourPut, func() (err error) {
			ref, err = s.Put(ctx, outputs, bytes.NewReader(data), blob.Options{Key: "same", Keep: time.Hour})
			return err
		})
		timed(&theirPut, func() error {
			_, err := objects.Put(ctx, jetstream.ObjectMeta{Name: "same"}, bytes.NewReader(data))
			return err
		})
		timed(&ourGet, func() error { return readToEnd(s.Open(ctx, outputs, ref)) })
		timed(&theirGet, func() error { return readToEnd(objects.Get(ctx, "same")) })
	}
	b.ReportMetric(float64(theirPut)/float64(ourPut), "put-ratio")
	b.ReportMetric(float64(theirGet)/float64(ourGet), "get-ratio")
}
