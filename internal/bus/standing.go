package bus

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/subjects"
)

// FleetAccount is the name of the account that `jobcar fleet init` makes.
const FleetAccount = "jobcar-fleet"

// Permissions is what the server says of a connection.
type Permissions struct {
	// Embedded marks a home's own broker, which has one user.
	Embedded bool
	// Guarded means that the server keeps sessions from speaking as one another.
	// Its users then do not trust each other, and neither does jobcar.
	Guarded bool
	publish struct{ Allow, Deny []string }
}

// May reports whether the connection may publish on subject.
func (s Permissions) May(subject string) bool {
	return (s.publish.Allow == nil || subjects.Covers(s.publish.Allow, subject)) && (s.publish.Deny == nil || !subjects.Covers(s.publish.Deny, subject))
}

// Check is May as an error. The server's own refusal is no reply, and would look like an outage.
func (s Permissions) Check(subject string) error {
	if s.May(subject) {
		return nil
	}
	return codec.PermissionDenied.Errorf("these credentials do not allow %s; they are good for one session, and operator.creds for all", subject)
}

// Operator reports whether the connection may act for every session.
func (s Permissions) Operator() bool {
	return s.May(subjects.Request("anyone", subjects.Operator, codec.OpStart.Name))
}

// askStanding cannot see what others are allowed. It takes a bus for guarded if
// it needs credentials, and these are either limited or of a fleet's account.
func askStanding(ctx context.Context, conn *nats.Conn) (s Permissions, err error) {
	_, s.Embedded = conn.Opts.CustomDialer.(brokerDialer)
	if s.Embedded || !conn.AuthRequired() {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	m, err := conn.RequestWithContext(ctx, subjects.WhoAmI, nil)
	if errors.Is(err, nats.ErrNoResponders) {
		return s, nil
	} else if refused := conn.LastError(); err != nil && errors.Is(refused, nats.ErrPermissionViolation) {
		return s, codec.PermissionDenied.Errorf("these credentials are not for this session, or `jobcar fleet creds` did not make them: %v", refused)
	} else if err != nil {
		return s, err
	}
	var who struct {
		Data struct {
			Account     string `json:"account_name"`
			Permissions struct {
				Publish struct{ Allow, Deny []string }
			}
		}
	}
	err = json.Unmarshal(m.Data, &who)
	s.publish = who.Data.Permissions.Publish
	s.Guarded = who.Data.Account == FleetAccount || !s.May(subjects.Request("anyone", codec.RandomToken(), codec.OpStart.Name))
	return s, err
}
