package fleet

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/subjects"
)

// A runner secret holds a scoped signing key of the fleet's account. Each runner makes a key of
// its own, and signs its own credentials with the secret. The servers ignore what those say, and
// give it the permissions of the scope: those of a session that is named after its public key.
// A runner cannot choose that name, so it can pass neither for another session nor for another runner.

// SecretGrant is what the runners that start from one secret may do.
type SecretGrant struct {
	Dir    string   `json:"dir" required:"true" help:"the fleet's directory"`
	Name   string   `json:"name" required:"true" help:"the secret's name, with which its runners' names begin"`
	Serve  []string `json:"serve" help:"a pool whose jobs they may run (repeatable; default: the one with the secret's name)"`
	Submit []string `json:"submit" help:"a pool that their jobs may queue jobs for (repeatable)"`
}

// signer is the fleet's record of a runner secret.
type signer struct {
	Key    seed     `json:"key"`
	Serve  []string `json:"serve"`
	Submit []string `json:"submit,omitempty"`
}

// IssueSecret writes a runner secret for the servers at url, and returns its path. If there is one
// of that name, it keeps its key and has the new grant. Push tells the servers that are running.
func (f *Fleet) IssueSecret(g SecretGrant, url string) (string, error) {
	if len(g.Serve) == 0 {
		g.Serve = []string{g.Name}
	}
	if err := f.checkSecret(g); err != nil {
		return "", err
	}
	key := f.keys.Secrets[g.Name].Key
	if key.KeyPair == nil {
		key = newSeed(nkeys.PrefixByteAccount)
	}
	if f.keys.Secrets == nil {
		f.keys.Secrets = map[string]signer{}
	}
	f.keys.Secrets[g.Name] = signer{Key: key, Serve: g.Serve, Submit: g.Submit}
	if err := f.writeAccounts(); err != nil {
		return "", err
	}
	account, _ := f.keys.Account.Seed()
	secret := Secret{
		Version: secretVersion, Name: g.Name, URL: url, Pools: g.Serve, Account: f.keys.Account.public(), Key: key,
		SealKeys: string(seal.PoolKeys(account, g.Submit, g.Serve).AppendTo(nil)),
	}
	text := secretPrefix + base64.RawURLEncoding.EncodeToString(marshal.JSON.Encode(secret)) + "\n"
	return f.secretFile(g.Name), home.WriteFile(f.secretFile(g.Name), []byte(text))
}

func (f *Fleet) secretFile(name string) string { return f.path(name + ".secret") }

func (f *Fleet) checkSecret(g SecretGrant) error {
	for _, name := range slices.Concat([]string{g.Name}, g.Submit, g.Serve) {
		if err := subjects.CheckName(name); err != nil {
			return codec.InvalidArgument.Errorf("%v", err)
		}
	}
	runner := subjects.EphemeralName(g.Name, newSeed(nkeys.PrefixByteUser).public())
	if err := subjects.CheckName(runner); err != nil {
		return codec.InvalidArgument.Errorf("its runners' names would be too long: %v", err)
	}
	if strings.EqualFold(g.Name, operatorName) || ids.IsJob(g.Name) || ids.IsJob(runner) {
		return codec.InvalidArgument.Errorf("%s means something else, and cannot name a secret", g.Name)
	}
	if f.keys.Users[g.Name].KeyPair != nil {
		return codec.InvalidArgument.Errorf("the fleet has a session %s; give the secret another name, and its pool with --serve", g.Name)
	}
	for other := range f.keys.Secrets {
		if other != g.Name && strings.EqualFold(other, g.Name) {
			return codec.InvalidArgument.Errorf("the fleet has a secret %s, and some file systems would not tell their files apart", other)
		}
	}
	return nil
}

// checkNotRunner refuses a session's name that belongs to a runner secret.
func (f *Fleet) checkNotRunner(session string) error {
	if _, taken := f.keys.Secrets[session]; taken || subjects.IsEphemeral(session) {
		return codec.InvalidArgument.Errorf("%s is the name of a runner secret, or of a runner that starts from one", session)
	}
	return nil
}

// addScopes makes the account accept the runners of each secret.
func (f *Fleet) addScopes(account *jwt.AccountClaims) {
	for name, s := range f.keys.Secrets {
		// The server puts the user's public key in place of the template. The user's name would
		// not do, since whoever signs the credentials chooses it, and could put a wildcard in it.
		limited := subjects.PermissionsOf(subjects.EphemeralName(name, "{{subject()}}"), s.Submit, s.Serve)
		scope := jwt.NewUserScope()
		scope.Key = s.Key.public()
		scope.Role = name
		scope.Template.Pub.Allow = limited.Publish
		scope.Template.Sub.Allow = limited.Subscribe
		account.SigningKeys.AddScopedSigner(scope)
	}
}
