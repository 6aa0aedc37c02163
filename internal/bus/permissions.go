package bus

import (
	"context"
	"encoding/json"
	"errors"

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
	publish  subjectRules
}

// subjectRules is a NATS permission. A nil Allow allows everything.
type subjectRules struct{ Allow, Deny []string }

// May reports whether the connection may publish on subject.
func (p Permissions) May(subject string) bool {
	allowed := p.publish.Allow == nil || subjects.Covers(p.publish.Allow, subject)
	denied := p.publish.Deny != nil && subjects.Covers(p.publish.Deny, subject)
	return allowed && !denied
}

// Allowed returns the patterns that the connection may publish on, or nil if there is no such list.
func (p Permissions) Allowed() []string { return p.publish.Allow }

// Check is like May, but returns an error. The server does not reply to a request
// that it forbids, so without this check it would look like an outage.
func (p Permissions) Check(subject string) error {
	if p.May(subject) {
		return nil
	}
	return codec.PermissionDenied.Errorf("these credentials do not allow %s; they are good for one session, and operator.creds for all", subject)
}

// Operator reports whether the connection may act for every session.
func (p Permissions) Operator() bool {
	return p.May(subjects.Request("anyone", subjects.Operator, codec.OpStart.Name))
}

// CheckServing returns an error if a sidecar could not serve the session on this
// connection, or if that would be unsafe and the settings do not accept it.
func (p Permissions) CheckServing(session string, bus settings.Bus) error {
	if !p.May(subjects.Ledger(session)) {
		return codec.PermissionDenied.Errorf("these credentials are not for session %s", session)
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
	reply, err := conn.RequestWithContext(ctx, subjects.WhoAmI, nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return Permissions{}, nil
	}
	if err != nil {
		if refusal := conn.LastError(); errors.Is(refusal, nats.ErrPermissionViolation) {
			err = codec.PermissionDenied.Errorf("these credentials are not for this session, or `jobcar fleet creds` did not make them: %v", refusal)
		}
		return Permissions{}, err
	}
	var user struct {
		Data struct {
			Account     string `json:"account_name"`
			Permissions struct{ Publish subjectRules }
		}
	}
	if err := json.Unmarshal(reply.Data, &user); err != nil {
		return Permissions{}, err
	}
	p := Permissions{publish: user.Data.Permissions.Publish}
	mayImpersonate := p.May(subjects.Request("anyone", ids.RandomToken(), codec.OpStart.Name))
	p.Isolated = user.Data.Account == FleetAccount || !mayImpersonate
	return p, nil
}
