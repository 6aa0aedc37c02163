//go:build slow

package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// Each set-up is a row of the table in docs/nats.md.
var setups = map[string]func(*site) (hub, runner *world){
	"leaf_without_jetstream": func(s *site) (hub, runner *world) {
		_, leaf := s.leafOf("")
		s.trusting("lost", leaf).fails(codec.Unavailable, "--js_domain", "up")
		s.trusting("lost", leaf).fails(codec.Unavailable, "domain hbu", "--js_domain", "hbu", "up")
		return s.trusting("hub", leaf, "JOBCAR_JS_DOMAIN=hub"), s.trusting("runner", leaf, "JOBCAR_JS_DOMAIN=hub")
	},
	"leaf_with_jetstream": func(s *site) (hub, runner *world) {
		_, leaf := s.leafOf("jetstream { store_dir: STORE, domain: edge }")
		return s.trusting("hub", leaf), s.trusting("runner", leaf)
	},
	"domain": func(s *site) (hub, runner *world) {
		center, leaf := s.leafOf("jetstream { store_dir: STORE, domain: edge }")
		runner = s.trusting("runner", center, "JOBCAR_JS_DOMAIN=hub")
		runner.ok("up")
		s.trusting("lost", leaf).fails(codec.Unavailable, "in another JetStream", "up")
		context := s.write("edge.json", fmt.Appendf(nil, `{"url":%q,"jetstream_domain":"hub"}`, leaf))
		return anotherWorld(s.t, "JOBCAR_CONTEXT="+context, "JOBCAR_TRUSTED_BUS=true").as("hub"), runner
	},
	"users_on_a_leaf": func(s *site) (hub, runner *world) {
		link := s.address()
		s.server(fmt.Sprintf("jetstream { store_dir: STORE, domain: hub }\nleafnodes { listen: %q }", link))
		leaf := s.server(fmt.Sprintf("accounts { WORK { users: [{ user: admin, password: x }\n%s] } }\nleafnodes { remotes: [{ url: \"nats://%s\", account: WORK }] }",
			s.users("--js_domain", "hub"), link))
		s.awaitJetStream("admin:x@"+leaf, "$JS.hub.API")
		return s.user("hub", leaf, "JOBCAR_JS_DOMAIN=hub"), s.user("runner", leaf, "JOBCAR_JS_DOMAIN=hub")
	},
	"api_prefix": func(s *site) (hub, runner *world) {
		page := readFile(s.t, "../docs/nats.md")
		_, conf, _ := strings.Cut(page, "```conf\naccounts {")
		conf, _, _ = strings.Cut(conf, "```")
		conf = withJetStream + "accounts {" + conf
		const prefix = "JOBCAR_JS_API_PREFIX=JS.shared.API"
		for subject, mention := range map[string]string{"jobcar.ledger.>": "does not reach its stream", "_INBOX.>": "cannot deliver"} {
			lacking := s.server(strings.ReplaceAll(conf, subject, "jobcar.other.>"))
			s.trusting("lost", "app:secret@"+lacking, prefix).fails(codec.Unavailable, mention, "up")
		}
		url := "app:secret@" + s.server(conf)
		s.trusting("lost", url).fails(codec.Unavailable, "--js_api_prefix", "up")
		return s.trusting("hub", url, prefix), s.trusting("runner", url, prefix)
	},
	"max_bytes_required": func(s *site) (hub, runner *world) {
		address := s.server(withJetStream + s.account("max_bytes_required: true, disk_max_stream_bytes: 8MB"))
		return s.user("hub", address), s.user("runner", address)
	},
	"small_quota": func(s *site) (hub, runner *world) {
		address := s.server(withJetStream + s.account("max_file: 4MB"))
		hub = s.user("hub", address)
		hub.fails(codec.ResourceExhausted, "stream_bytes", "up", "--stream_bytes", "1MiB")
		hub.fails(codec.InvalidArgument, "not a cluster", "up", "--replicas", "3")
		return hub, s.user("runner", address)
	},
	"small_max_payload": func(s *site) (hub, runner *world) {
		address := s.server(withJetStream + "max_payload: 16KB\n" + s.account(""))
		return s.user("hub", address), s.user("runner", address)
	},
	"config_file_users": func(s *site) (hub, runner *world) {
		address := s.server(withJetStream + s.account(""))
		hub = s.user("hub", address)
		hub.ok("up", "--stream_bytes", "2MiB")
		equal(s.t, streamInfo(s.t, s.connect("admin:x@"+address), subjects.ResultStream).Config.MaxBytes, 2<<20)
		return hub, s.user("runner", address)
	},
	"foreign_operator": foreignOperator,
	"operators_streams": func(s *site) (hub, runner *world) {
		address := s.server(withJetStream + strings.ReplaceAll(s.account(""), "$JS.API.STREAM.CREATE", "not.allowed"))
		js := s.awaitJetStream("admin:x@"+address, subjects.APIPrefix)
		for _, name := range subjects.Streams() {
			_, err := js.CreateStream(s.t.Context(), operatorsStream(name))
			check(s.t, err)
		}
		return s.user("hub", address), s.user("runner", address)
	},
	"gateway": func(s *site) (hub, runner *world) {
		gateways := []string{s.address(), s.address(), s.address(), s.address()}
		gateway := func(name string, i int) string {
			return fmt.Sprintf("gateway { name: %s, listen: %q, gateways: [{ name: east, url: \"nats://%s\" }, { name: west, url: \"nats://%s\" }] }",
				name, gateways[i], gateways[0], gateways[3])
		}
		east, _ := s.cluster("east", func(i int) string { return gateway("east", i) })
		west := s.server(gateway("west", 3))
		s.awaitJetStream(west, subjects.APIPrefix)
		return s.trusting("hub", west), s.trusting("runner", strings.Join(east, ","))
	},
	"lame_duck": func(s *site) (hub, runner *world) {
		monitor := s.address()
		addresses, servers := s.cluster("one", func(i int) string {
			if i > 0 {
				return ""
			}
			return fmt.Sprintf("http: %q\nlame_duck_grace_period: \"9m\"\nlame_duck_duration: \"10m\"", monitor)
		})
		// This client keeps the server from leaving early.
		s.awaitJetStream(addresses[0], subjects.APIPrefix)
		s.trusting("first", strings.Join(addresses, ",")).ok("up")
		hub = s.trusting("hub", addresses[0])
		g := hub.gate()
		id := hub.start(g.wait())
		check(s.t, servers[0].cmd.Process.Signal(syscall.SIGUSR2))
		servers[0].until("lame duck")
		g.open()
		eventually(s.t, "the sidecar leaves the server", func() bool {
			answer, err := http.Get("http://" + monitor + "/connz")
			check(s.t, err)
			defer func() { _ = answer.Body.Close() }()
			connections, err := io.ReadAll(answer.Body)
			return err == nil && !strings.Contains(string(connections), "jobcar hub")
		})
		hub.receives(id)
		others := strings.Join(addresses[1:], ",")
		hub = hub.with("JOBCAR_SERVER=" + others)
		hub.ok("up")
		return hub, s.trusting("runner", others)
	},
}

func TestSetups(t *testing.T) {
	t.Parallel()
	page := readFile(t, "../docs/nats.md")
	for name, setUp := range setups {
		t.Run(name, func(t *testing.T) {
			contains(t, page, "`"+name+"`")
			hub, runner := setUp(newSite(t))
			exercise(hub, runner)
			hub.ok("doctor")
		})
	}
}

func TestAnAccountWithLeafNodesAndNoJetStreamIsNamed(t *testing.T) {
	s := newSite(t)
	link := s.address()
	center := s.server(withJetStream + fmt.Sprintf(`leafnodes { listen: %q }
		accounts { WORK { jetstream: enabled }, PLAIN { users: [{ user: plain, password: x }] } }`, link))
	s.server(fmt.Sprintf(`leafnodes { remotes: [{ url: "nats://plain:x@%s" }] }`, link))
	url := "plain:x@" + center
	conn := s.connect(url)
	eventually(t, "the server stops answering the account", func() bool {
		_, err := conn.Request(subjects.AccountInfo, nil, time.Second)
		return errors.Is(err, nats.ErrTimeout)
	})
	s.trusting("lost", url).fails(codec.Unavailable, "has no JetStream for this account", "up")
}

// operatorsStream is a stream as docs/nats.md describes it.
func operatorsStream(name subjects.Stream) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: string(name), Subjects: []string{name.Tree()}, AllowMsgTTL: true, AllowDirect: true, MaxBytes: 8 << 20, Discard: jetstream.DiscardNew,
	}
	switch name {
	case subjects.ResultStream, subjects.DeadStream, subjects.SessionStream:
		config.MaxMsgsPerSubject = 1
		config.RePublish = &jetstream.RePublish{Source: "jobcar.>", Destination: "_JOBCAR.feed.jobcar.>"}
	case subjects.CheckpointStream, subjects.BodyStream:
		config.MaxMsgsPerSubject = 1
	case subjects.QueuedStream:
		config.MaxMsgsPerSubject = 1
		config.Retention = jetstream.WorkQueuePolicy
	case subjects.PoolStream:
		config.Retention = jetstream.WorkQueuePolicy
	case subjects.LedgerStream, subjects.ClaimStream:
	}
	return config
}

// foreignOperator is an account with a tier, as a hosted service has, and JWTs that jobcar did not issue.
func foreignOperator(s *site) (hub, runner *world) {
	t := s.t
	newKey := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		check(t, err)
		public, err := pair.PublicKey()
		check(t, err)
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		check(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.PrefixByteOperator)
	account, accountID := newKey(nkeys.PrefixByteAccount)
	_, systemID := newKey(nkeys.PrefixByteAccount)
	limited := jwt.NewAccountClaims(accountID)
	limited.Limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 32 << 20, Streams: 10, Consumer: 10, MaxBytesRequired: true}}
	conf := fmt.Sprintf("%soperator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload { %[3]s: %q, %s: %q }\n", withJetStream,
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(limited, operator))
	address := s.server(conf + "max_control_line: 16384")
	sealKey := s.path("seal.key")
	s.ok("fleet", "key", sealKey)

	member := func(session, right string) *world {
		allowed := decode[struct{ Publish, Subscribe jwt.Permission }](t, s.ok("fleet", "permissions", session, right, "build", "--format", "json"))
		user, userID := newKey(nkeys.PrefixByteUser)
		claims := jwt.NewUserClaims(userID)
		claims.Pub = allowed.Publish
		claims.Sub = allowed.Subscribe
		seed, err := user.Seed()
		check(t, err)
		creds, err := jwt.FormatUserConfig(sign(claims, account), seed)
		check(t, err)
		return anotherWorld(t, "JOBCAR_SERVER="+address, "JOBCAR_SEAL_KEY="+sealKey, "JOBCAR_CREDS="+s.write(session+".creds", creds)).as(session)
	}
	runner = member("runner", "--serve")
	runner.fails(codec.Unavailable, "max_control_line", "--server", s.server(conf), "up")
	return member("hub", "--submit"), runner
}

// While the link is cut the feed misses a result, and its runner leaves before the link is back.
func TestAResultCrossesALeafLinkThatWasCut(t *testing.T) {
	s := newSite(t)
	link := s.address()
	center := s.server(fmt.Sprintf("jetstream { store_dir: STORE, domain: hub }\nleafnodes { listen: %q }", link))
	remote := fmt.Sprintf(`url: "nats://%s"`, link)
	leaf, server := s.launch(fmt.Sprintf("leafnodes { remotes: [{ %s }] }", remote))
	s.awaitJetStream(leaf, "$JS.hub.API")
	conf := server.cmd.Args[len(server.cmd.Args)-1]
	reload := func(from, to string) {
		check(t, os.WriteFile(conf, []byte(strings.Replace(readFile(t, conf), from, to, 1)), 0o600))
		check(t, server.cmd.Process.Signal(syscall.SIGHUP))
		server.until("Reloaded server configuration")
	}
	hub := s.trusting("hub", leaf, "JOBCAR_JS_DOMAIN=hub")
	runner := s.trusting("runner", center)
	runner.ok("up", "--allow", "hub")
	g := runner.gate()
	id := hub.start(g.wait(), "--on", "runner")
	open := g.reached()
	reload(remote, remote+", disabled: true")
	open()
	runner.ok("drain")
	reload(", disabled: true", "")
	hub.receives(id)
}

func TestPermissionsForNSCAreOneCommand(t *testing.T) {
	s := newSite(t)
	command := s.ok("fleet", "permissions", "hub", "--serve", "build", "--format", "nsc")
	words := strings.Split(tooling(t, s.dir, nil, "sh", "-c", `nsc() { printf '%s\n' "$@"; }; `+command), "\n")
	equal(t, words[:4], []string{"add", "user", "--name", "hub"})
	allowed := subjects.PermissionsOf("hub", nil, []string{"build"})
	for flag, wanted := range map[string][]string{"--allow-pub": allowed.Publish, "--allow-sub": allowed.Subscribe} {
		for _, subject := range wanted {
			contains(t, strings.Join(words, " "), " "+flag+" "+subject+" ")
		}
	}
}
