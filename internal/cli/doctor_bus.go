package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// adoptRefusedBus makes the checks use the bus that the last `up` or `serve` asked for, if
// that was refused and this command names none. The session is then still on its earlier
// bus, often the embedded broker, and that is not the one that the user is asking about.
func (d doctor) adoptRefusedBus() (adopted bool) {
	refused, err := settings.LoadRefused(d.target.Dir())
	if err != nil || len(refused) == 0 || len(d.target.Given.Bus()) > 0 {
		return false
	}
	d.target.Given = d.target.Given.Over(refused)
	return true
}

func (d doctor) busChecks() []check {
	adopted := d.adoptRefusedBus()
	if s, err := d.target.Settings(); err != nil || s.Embedded() {
		return []check{{"bus", d.checkBus, "see " + d.target.Home.Broker().Path("log") + ", or name another server with --server", true}}
	}
	fix := "correct --server, --creds, --js_domain and --session, or the server's configuration"
	if adopted {
		fix += ". This is the bus that `jobcar up` last failed on; `jobcar up` alone stays on the earlier one"
	}
	return []check{
		{"bus", d.checkBus, fix, true},
		{"rights", d.checkRights, "give the session's user what `jobcar fleet permissions` prints, or on a fleet run `jobcar fleet creds` again", false},
		{"room", d.checkRoom, "consume results, or raise the limit: a stream's with `nats stream edit`", false},
	}
}

func (d doctor) checkBus(ctx context.Context) (detail string, err error) {
	s, err := d.target.Settings()
	if err != nil {
		return "", err
	}
	err = d.conn.withBus(ctx, func(_ context.Context, b *bus.Bus) error {
		detail = fmt.Sprintf("%s, nats-server %s at %s, has jobcar's streams", s.Bus, b.Conn.ConnectedServerVersion(), b.Conn.ConnectedAddr())
		if prefix := b.JetStream().Options().APIPrefix; prefix != subjects.APIPrefix && s.APIPrefix() == "" { // it is the context's
			detail += " under " + prefix
		}
		return nil
	})
	return detail, err
}

func (d doctor) checkRights(ctx context.Context) (string, error) {
	s, err := d.target.Settings()
	if err != nil {
		return "", err
	}
	return "the server allows all that this session needs", d.conn.withBus(ctx, func(_ context.Context, b *bus.Bus) error {
		wanted := subjects.PermissionsOf(d.target.Session, nil, s.Pool)
		wanted.Publish = slices.DeleteFunc(wanted.Publish, func(subject string) bool { // the streams are there by now
			return slices.ContainsFunc(subjects.Streams(), func(s subjects.Stream) bool { return s.Create() == subject })
		})
		if missing := b.Permissions.Lacks(wanted); len(missing) > 0 {
			return codec.PermissionDenied.Errorf("these credentials may not %s", strings.Join(missing, ", nor "))
		}
		return b.Permissions.CheckServing(d.target.Session, s.Bus)
	})
}

// checkRoom fails if the account or a stream is nearly full.
func (d doctor) checkRoom(ctx context.Context) (detail string, err error) {
	err = d.conn.withBus(ctx, func(ctx context.Context, b *bus.Bus) error {
		if !b.MaySurvey() {
			detail = "these credentials cannot see the limits"
			return nil
		}
		account, err := b.Account(ctx)
		if err != nil {
			return err
		}
		streams, err := b.Streams(ctx)
		if err != nil {
			return err
		}
		detail, err = describeRoom(account, streams)
		return err
	})
	return detail, err
}

func describeRoom(account jetstream.AccountInfo, streams map[subjects.Stream]*jetstream.StreamInfo) (string, error) {
	const nearlyFull = 0.7 // a stream refuses a message that does not fit, which can be a quarter of it
	detail := "the account and the streams have no limits"
	var fullest float64
	measure := func(what string, used uint64, limit int64, setting string) {
		if share := float64(used) / float64(limit); limit > 0 && share >= fullest {
			fullest = share
			detail = fmt.Sprintf("%s is the fullest, with %s of its %s (%s)", what, settings.Bytes(used), settings.Bytes(limit), setting)
		}
	}
	measure("the account", account.Store, account.Limits.MaxStore, "max_file")
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		config := streams[name].Config
		measure("stream "+string(name), streams[name].State.Bytes, config.MaxBytes, "max_bytes")
		if tier, found := account.Tiers[fmt.Sprint("R", config.Replicas)]; found {
			measure("the account's tier", tier.Store/uint64(config.Replicas), tier.Limits.MaxStore, "max_file")
		}
	}
	if fullest > nearlyFull {
		return "", codec.ResourceExhausted.Errorf("%s", detail)
	}
	return detail, nil
}
