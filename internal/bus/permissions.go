package bus

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/settings"
	"github.com/jobcar/jobcar/subjects"
)

// FleetAccount is the name of the account that `jobcar fleet init` makes.
const FleetAccount = "jobcar-fleet"

// Permissions is what the server allows a connection to do.
type Permissions struct {
	// Embedded means that the server is a home's own broker, which has one user.
	Embedded bool
	// Isolated means that the server keeps sessions from publishing as one another,
	// as a fleet's does. jobcar then assumes that other sessions may be hostile.
	Isolated bool

	publish, subscribe subjectRules
	// apiPrefix is that of JetStream's API as the server checks it, or "" for the plain one.
	apiPrefix string
}

// subjectRules is a NATS permission. A nil Allow allows everything.
type subjectRules struct{ Allow, Deny []string }

func (r subjectRules) allows(subject string) bool {
	allowed := r.Allow == nil || subjects.Covers(r.Allow, subject)
	denied := r.Deny != nil && subjects.Covers(r.Deny, subject)
	return allowed && !denied
}

// May reports whether the connection may publish on subject.
func (p Permissions) May(subject string) bool {
	return p.publish.allows(subjects.WithAPIPrefix(p.apiPrefix, subject))
}

// Lacks returns the permissions of wanted that the connection does not have, in words.
func (p Permissions) Lacks(wanted subjects.Permissions) (missing []string) {
	for _, subject := range wanted.Publish {
		if !p.May(subject) {
			missing = append(missing, "publish "+subjects.WithAPIPrefix(p.apiPrefix, subject))
		}
	}
	for _, subject := range wanted.Subscribe {
		if !p.subscribe.allows(subject) {
			missing = append(missing, "subscribe "+subject)
		}
	}
	return missing
}

// Allowed returns the patterns that the connection may publish on, or nil if there is no such list.
func (p Permissions) Allowed() []string { return p.publish.Allow }

// Check is like May, but returns an error. The server does not reply to a request
// that it forbids, so without this check it would look like an outage.
func (p Permissions) Check(subject string) error {
	if p.May(subject) {
		return nil
	}
	return codec.PermissionDenied.Errorf("these credentials do not allow %s; they are good for one session, and operator.creds for all",
		subjects.WithAPIPrefix(p.apiPrefix, subject))
}

// Operator reports whether the connection may act for every session.
func (p Permissions) Operator() bool {
	return p.May(subjects.Request("anyone", subjects.Operator, codec.OpStart.Name))
}

// CheckServing returns an error if a sidecar could not serve the session on this
// connection, or if that would be unsafe and the settings do not accept it.
func (p Permissions) CheckServing(session string, bus settings.Bus) error {
	if !p.May(subjects.Ledger(session)) {
		return codec.PermissionDenied.Errorf("these credentials are not for session %s: they do not allow %s", session, subjects.Ledger(session))
	}
	// Without one of these a sidecar would start, and then miss things in silence.
	missing := p.Lacks(subjects.Permissions{
		Publish: []string{subjects.Results(session), subjects.Checkpoint(session, subjects.Any), subjects.SessionInfo(session), subjects.Instance(subjects.Any, subjects.Any)},
		Subscribe: []string{
			subjects.Request(session, subjects.Any, subjects.Any), subjects.Instance(session, subjects.Any),
			subjects.Feed(subjects.Results(session)), subjects.Feed(subjects.DeadLetters(session)),
		},
	})
	if len(missing) > 0 {
		return codec.PermissionDenied.Errorf("these credentials may not %s; `jobcar fleet permissions %s` prints what they need", strings.Join(missing, ", nor "), session)
	}
	return bus.CheckTrust(p.Isolated)
}

// readPermissions asks the server what conn may do. It cannot see other users'
// permissions. So it takes the server as isolated if this user is in a fleet's
// account, or may not send requests in another session's name.
func readPermissions(ctx context.Context, conn *nats.Conn) (Permissions, error) {
	if _, embedded := conn.Opts.CustomDialer.(brokerDialer); embedded {
		return Permissions{Embedded: true}, nil
	}
	if !conn.AuthRequired() {
		return Permissions{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	user, err := whoAmI(ctx, conn)
	if errors.Is(err, nats.ErrNoResponders) {
		return Permissions{}, nil
	}
	if err != nil {
		return Permissions{}, err
	}
	p := Permissions{publish: user.Data.Permissions.Publish, subscribe: user.Data.Permissions.Subscribe}
	mayImpersonate := p.May(subjects.Request("anyone", ids.RandomToken(), codec.OpStart.Name))
	p.Isolated = user.Data.Account == FleetAccount || !mayImpersonate
	return p, nil
}

type userInfo struct {
	Server struct{ ID string }
	Data   struct {
		Account     string `json:"account_name"`
		Permissions struct{ Publish, Subscribe subjectRules }
	}
}

// whoAmI returns what the connection's own server says of its user. A leaf node's hub may
// answer too, but speaks of the leaf's link.
func whoAmI(ctx context.Context, conn *nats.Conn) (user userInfo, err error) {
	sub, err := conn.SubscribeSync(NewInbox(conn))
	if err != nil {
		return user, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	before := conn.LastError()
	if err := errors.Join(conn.PublishRequest(subjects.WhoAmI, sub.Subject, nil), conn.FlushWithContext(ctx)); err != nil {
		return user, err
	}
	// The server has reported a refusal by the time that it answers the flush.
	if refusal := conn.LastError(); errors.Is(refusal, nats.ErrPermissionViolation) && !errors.Is(refusal, before) {
		return user, codec.PermissionDenied.Errorf("these credentials are not for this session, or lack what `jobcar fleet permissions` prints: %v", refusal)
	}
	for user.Server.ID == "" || user.Server.ID != conn.ConnectedServerId() {
		reply, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return user, err
		}
		user = userInfo{}
		if err := json.Unmarshal(reply.Data, &user); err != nil {
			return user, err
		}
	}
	return user, nil
}
