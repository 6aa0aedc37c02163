package bus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/synadia-io/orbit.go/natscontext"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// brokerTimeout allows for a broker that has a large store to recover.
const brokerTimeout = 2 * time.Minute

// Address is what the embedded broker tells whoever connects to its socket.
type Address struct {
	Host     string `json:"host"` // with the port
	User     string `json:"user"`
	Password string `json:"password"`
}

// URL returns the address without its credentials.
func (a Address) URL() string { return "nats://" + a.Host }

// BrokerSpec is what the embedded broker is launched with.
type BrokerSpec struct {
	IdleAfter time.Duration `json:"idle_after"`
}

// ReadAddress reads an Address from the broker's socket, and closes it.
func ReadAddress(conn net.Conn) (a Address, err error) {
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(brokerTimeout))
	if err := json.NewDecoder(conn).Decode(&a); err != nil {
		return a, fmt.Errorf("the broker %w (%w)", service.ErrDied, err)
	}
	return a, nil
}

// FindBroker returns the address of the home's broker, which it starts if need be.
func FindBroker(ctx context.Context, h home.Home, idleAfter time.Duration) (Address, error) {
	launch := service.Launch{Slot: h.Broker(), Spec: marshal.JSON.Encode(BrokerSpec{idleAfter})}
	err := os.Mkdir(launch.Slot.Dir, 0o700)
	if err == nil { // without a sync, a power cut could lose the directory, and every stream in it
		err = home.Sync(string(h))
	}
	if err != nil && !os.IsExist(err) {
		return Address{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	var address Address
	err = service.RetryConnect(ctx, func() error {
		conn, err := launch.Ensure(ctx)
		if err == nil {
			address, err = ReadAddress(conn)
		}
		return err
	})
	return address, err
}

// Connection is a session's connection to a server, on which a Bus can be opened.
type Connection struct {
	*nats.Conn
	Session string
	// Settings have the credentials file, domain and API prefix of their context filled in.
	Settings settings.Settings
}

// Connect connects to the server that s names, or to the home's broker, on behalf of
// session. The connection reconnects without limit. Once ctx has ended, it no longer
// restarts the home's broker.
func Connect(ctx context.Context, h home.Home, s settings.Settings, session string, more ...nats.Option) (*Connection, error) {
	var conn *nats.Conn
	var err error
	options := []nats.Option{
		nats.Name("jobcar " + session), nats.CustomInboxPrefix(subjects.ReplyPrefix(session)),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.CustomReconnectDelay(reconnectDelay),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default prints to stderr; callers use LastError
		// Buffer nothing while disconnected. Important writes are retried until they are
		// acknowledged, and the rest would be out of date when they arrived.
		nats.ReconnectBufSize(-1),
	}
	if s.Embedded() {
		if s.Creds != "" || s.TLSCA != "" || s.TLSCert != "" || s.APIPrefix() != "" {
			return nil, codec.InvalidArgument.Errorf("creds, tls_ and js_ settings are for another server; name it with --server")
		}
		if conn, err = connectEmbedded(ctx, brokerDialer{ctx, h, s.IdleAfter}, options); err != nil {
			return nil, err
		}
		return &Connection{Conn: conn, Session: session, Settings: s}, nil
	}
	if s.Creds != "" {
		user, err := credentials(s.Creds, session)
		if err != nil {
			return nil, err
		}
		options = append(options, user)
	}
	if s.TLSCA != "" {
		options = append(options, nats.RootCAs(s.TLSCA))
	}
	if s.TLSCert != "" {
		options = append(options, nats.ClientCert(s.TLSCert, s.TLSKey))
	}
	// A network partition does not close the connection. With the default ping interval
	// it would take minutes to notice.
	options = append(options, nats.PingInterval(10*time.Second), nats.LameDuckModeHandler(leaveLameDuck))
	options = append(options, more...)
	var ofContext natscontext.Settings
	if s.Context != "" {
		conn, ofContext, err = natscontext.Connect(s.Context, options...)
	} else {
		conn, err = nats.Connect(s.Server, options...)
	}
	if err != nil {
		return nil, connectError(s.Bus, err)
	}
	s.Creds = cmp.Or(s.Creds, ofContext.Creds)
	if rest, inHome := strings.CutPrefix(s.Creds, "~"); inHome { // as the nats CLI reads it
		s.Creds = os.Getenv("HOME") + rest
	}
	if s.APIPrefix() == "" {
		s.JSDomain = ofContext.JSDomain
		s.JSAPIPrefix = ofContext.JSAPIPrefix
	}
	return &Connection{Conn: conn, Session: session, Settings: s}, nil
}

// leaveLameDuck moves to another server, if there is one, as soon as this one says that it
// is shutting down. It stops its JetStream at once, but may keep its clients for minutes.
func leaveLameDuck(conn *nats.Conn) {
	if len(conn.Servers()) > 1 {
		_ = conn.ForceReconnect() // fails only if the connection is closed
	}
}

// connectError gives a failure to connect its error code, and advice where there is some.
func connectError(server settings.Bus, err error) error {
	code := codec.Unavailable
	if strings.Contains(strings.ToLower(err.Error()), nats.AUTHORIZATION_ERR) {
		code = codec.PermissionDenied
		err = fmt.Errorf("%w; its credentials are missing (--creds), revoked, or for another server", err)
	}
	if strings.Contains(strings.ToLower(err.Error()), "maximum control line") {
		err = fmt.Errorf("%w; the credentials are longer than the server's max_control_line, which `jobcar fleet permissions --format nsc` says how to set", err)
	}
	if strings.HasPrefix(err.Error(), "unknown context") {
		code = codec.InvalidArgument
	}
	if malformed, ok := errors.AsType[*url.Error](err); ok {
		code = codec.InvalidArgument
		err = malformed.Err // the outer error repeats the URL, which may hold a password
	}
	return code.Errorf("cannot connect to %s: %v", server, err)
}

// reconnectDelay is an exponential backoff with jitter, so that the sessions which have
// lost the same server do not all reconnect at once.
func reconnectDelay(attempts int) time.Duration {
	most := 5 * time.Millisecond << min(attempts, 9)
	return most/2 + rand.N(most/2)
}

func connectEmbedded(ctx context.Context, dialer brokerDialer, options []nats.Option) (conn *nats.Conn, err error) {
	err = service.RetryConnect(ctx, func() error {
		address, err := FindBroker(ctx, dialer.home, dialer.idleAfter)
		if err != nil {
			return err
		}
		conn, err = nats.Connect(address.URL(), append(options,
			nats.UserInfo(address.User, address.Password), nats.SetCustomDialer(dialer), nats.SkipHostLookup())...)
		if err != nil {
			return fmt.Errorf("the broker %w (%w)", service.ErrDied, err)
		}
		return nil
	})
	return conn, err
}

// brokerDialer asks the home for the broker's address at every dial. That restarts a
// dead broker, and avoids another program that has taken over its old port.
type brokerDialer struct {
	ctx       context.Context // kept here because Dial takes no context
	home      home.Home
	idleAfter time.Duration
}

func (d brokerDialer) Dial(network, _ string) (net.Conn, error) {
	address, err := FindBroker(d.ctx, d.home, d.idleAfter)
	if err != nil {
		return nil, err
	}
	return net.Dial(network, address.Host)
}
