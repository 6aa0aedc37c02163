package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/bus"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/subjects"
)

// maxControlLine is the servers' max_control_line. A user's JWT must fit in it.
const maxControlLine = 64 << 10

// Member names a session of a fleet.
type Member struct {
	Dir     string `json:"dir" required:"true" help:"the fleet's directory"`
	Session string `json:"name" required:"true" help:"the session's name"`
}

// Grant is what a session may do beyond its own subjects.
type Grant struct {
	Member
	Submit []string `json:"submit" help:"a pool that it may queue jobs for (repeatable)"`
	Serve  []string `json:"serve" help:"a pool whose jobs it may run (repeatable)"`
	Watch  []string `json:"watch" help:"a pool whose queue it may read, as for an autoscaler (repeatable)"`
}

// Issue writes a session's credentials, and returns their path. They have the same key
// as the session's earlier ones, which stay valid until Revoke.
func (f *Fleet) Issue(g Grant) (string, error) {
	for _, name := range slices.Concat([]string{g.Session}, g.Submit, g.Serve, g.Watch) {
		if err := subjects.CheckName(name); err != nil {
			return "", codec.InvalidArgument.Errorf("%v", err)
		}
	}
	if g.Session == operatorName && len(g.Submit)+len(g.Serve)+len(g.Watch) == 0 && f.keys.Users[operatorName].KeyPair == nil {
		return f.issue(operatorName, nil) // the operator's credentials were revoked, and are made again
	}
	if strings.EqualFold(g.Session, operatorName) || ids.IsJob(g.Session) {
		return "", codec.InvalidArgument.Errorf("%s means something else, and cannot name a session of a fleet", g.Session)
	}
	if err := f.checkNotRunner(g.Session); err != nil {
		return "", err
	}
	for other := range f.keys.Users {
		if other != g.Session && strings.EqualFold(other, g.Session) {
			return "", codec.InvalidArgument.Errorf("the fleet has a session %s, and some file systems would not tell their files apart", other)
		}
	}
	return f.issue(g.Session, &g)
}

// issue writes credentials that are limited to a grant, or unlimited if
// that is nil.
func (f *Fleet) issue(name string, grant *Grant) (string, error) {
	// Save the key first. Credentials whose key was lost could not be revoked.
	if f.keys.Users[name].KeyPair == nil {
		f.keys.Users[name] = newSeed(nkeys.PrefixByteUser)
		if err := f.save(); err != nil {
			return "", err
		}
	}
	claims := jwt.NewUserClaims(f.keys.Users[name].public())
	claims.Name = name
	account, _ := f.keys.Account.Seed()
	sealKeys := seal.OperatorKeys(account)
	if grant != nil {
		sealKeys = seal.MemberKeys(account, name, grant.Submit, grant.Serve)
		limited := subjects.PermissionsOf(name, grant.Submit, grant.Serve)
		for _, pool := range grant.Watch {
			limited.Publish = append(limited.Publish, subjects.WatchSubjects(name, pool)...)
		}
		claims.Pub.Allow = limited.Publish
		claims.Sub.Allow = limited.Subscribe
	}
	token, err := claims.Encode(f.keys.Account)
	if err != nil {
		return "", err
	}
	// The JWT is sent in the CONNECT line, with a signature and a few more fields.
	if len(token) > maxControlLine-1024 {
		return "", codec.ResourceExhausted.Errorf("credentials cannot hold so many pools")
	}
	secret, _ := f.keys.Users[name].Seed()
	text, err := jwt.FormatUserConfig(token, secret)
	if err != nil {
		return "", err
	}
	return f.path(name + ".creds"), home.WriteFile(f.path(name+".creds"), sealKeys.AppendTo(text))
}

// Revoke revokes all of a session's credentials, or a runner secret, from each server's next start. Push
// tells the servers that are running. It can be repeated.
func (f *Fleet) Revoke(name string) error {
	if err := subjects.CheckName(name); err != nil {
		return codec.InvalidArgument.Errorf("%v", err)
	}
	if user := f.keys.Users[name]; user.KeyPair != nil {
		// A year ahead, so that no clock makes a credential look newer than its revocation.
		f.keys.Revoked[user.public()] = time.Now().AddDate(1, 0, 0).Unix()
		f.keys.Gone = append(f.keys.Gone, name)
		delete(f.keys.Users, name)
	} else if _, isSecret := f.keys.Secrets[name]; isSecret {
		f.keys.Gone = append(f.keys.Gone, name)
		delete(f.keys.Secrets, name)
	} else if subjects.IsEphemeral(name) {
		return codec.InvalidArgument.Errorf("that runner could join again under another name; revoke the secret that its name begins with")
	} else if !slices.Contains(f.keys.Gone, name) {
		return codec.NotFound.Errorf("the fleet has no session %s", name)
	}
	if err := f.writeAccounts(); err != nil {
		return err
	}
	for _, file := range []string{f.path(name + ".creds"), f.secretFile(name)} {
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// signAccount signs a new JWT for the account. A server keeps whichever of two was issued
// later, and that time is in whole seconds, so this may wait for the next second.
func (f *Fleet) signAccount() (err error) {
	if last, err := jwt.DecodeAccountClaims(f.keys.AccountJWT); err == nil {
		time.Sleep(min(time.Second, time.Until(time.Unix(last.IssuedAt+1, 0))))
	}
	claims := jwt.NewAccountClaims(f.keys.Account.public())
	claims.Name = bus.FleetAccount
	f.addScopes(claims)
	claims.Revocations = f.keys.Revoked
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit, MaxAckPending: jwt.NoLimit}
	if f.keys.AccountJWT, err = claims.Encode(f.keys.Operator); err != nil {
		return err
	}
	return f.save()
}

func (f *Fleet) writeAccounts() error {
	operator := jwt.NewOperatorClaims(f.keys.Operator.public())
	system := jwt.NewAccountClaims(f.keys.System.public())
	operator.Name = "jobcar"
	operator.SystemAccount = system.Subject
	system.Name = "SYS"
	operatorJWT, err1 := operator.Encode(f.keys.Operator)
	systemJWT, err2 := system.Encode(f.keys.Operator)
	if err := cmp.Or(err1, err2, f.signAccount()); err != nil {
		return err
	}
	return home.WriteFile(f.path(accountsFile), fmt.Appendf(nil,
		"# Written by `jobcar fleet`, which writes over any change. It holds no secret.\n\n"+
			"operator: %q\nsystem_account: %q\nresolver_preload {\n  %[2]s: %q\n  %s: %q\n}\n\n"+
			"# A session's permissions come in the line with which it connects.\nmax_control_line: %d\n",
		operatorJWT, system.Subject, systemJWT, f.keys.Account.public(), f.keys.AccountJWT, maxControlLine))
}

// SystemUser returns credentials for Push, which soon expire.
func (f *Fleet) SystemUser() (nats.Option, error) { return briefUser(f.keys.System) }

// AccountUser returns credentials with an operator's rights, which soon expire.
func (f *Fleet) AccountUser() (nats.Option, error) { return briefUser(f.keys.Account) }

// IsOperator reports whether a name is that of the operator's credentials, and not a session's.
func IsOperator(name string) bool { return name == operatorName }

func briefUser(account seed) (nats.Option, error) {
	user := newSeed(nkeys.PrefixByteUser)
	claims := jwt.NewUserClaims(user.public())
	claims.Expires = time.Now().Add(time.Hour).Unix()
	token, err := claims.Encode(account)
	return nats.UserJWT(func() (string, error) { return token, nil }, user.Sign), err
}

// Push sends the account, with its revocations, to the running servers. They pass it on
// to any server that was down, when that returns.
func (f *Fleet) Push(ctx context.Context, conn *nats.Conn) error {
	m, err := conn.RequestWithContext(ctx, subjects.UpdateAccount, []byte(f.keys.AccountJWT))
	if err != nil {
		return err
	}
	var answer struct{ Error *struct{ Description string } }
	if err := json.Unmarshal(m.Data, &answer); err != nil || answer.Error == nil {
		return err
	}
	return errors.New(answer.Error.Description)
}
