package fleet

import (
	"fmt"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/ids"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// User is a session's NATS user, in an account that is not a fleet's.
type User struct {
	name    string
	allowed subjects.Permissions
}

// NewUser returns the user that a session needs. APIPrefix is that of the JetStream which
// it uses, or "" for its own server's.
func NewUser(g Grant, apiPrefix string) (User, error) {
	session := g.Session
	for _, name := range slices.Concat([]string{session}, g.Submit, g.Serve, g.Watch) {
		if err := subjects.CheckName(name); err != nil {
			return User{}, codec.InvalidArgument.Errorf("%v", err)
		}
	}
	if ids.IsJob(session) {
		return User{}, codec.InvalidArgument.Errorf("%s is the session of a job, which uses its runner's connection", session)
	}
	allowed := subjects.PermissionsOf(session, g.Submit, g.Serve)
	for _, pool := range g.Watch {
		allowed.Publish = append(allowed.Publish, subjects.WatchSubjects(session, pool)...)
	}
	for i, subject := range allowed.Publish {
		allowed.Publish[i] = subjects.WithAPIPrefix(apiPrefix, subject)
	}
	slices.Sort(allowed.Publish)
	allowed.Publish = slices.Compact(allowed.Publish)
	return User{name: session, allowed: allowed}, nil
}

// Conf returns the permissions block of the user's entry in a server's configuration.
func (u User) Conf() string {
	list := func(allowed []string) string {
		var lines strings.Builder
		for _, subject := range allowed {
			fmt.Fprintf(&lines, "      %q\n", subject)
		}
		return "{\n    allow: [\n" + lines.String() + "    ]\n  }"
	}
	return fmt.Sprintf("permissions: {\n  publish: %s\n  subscribe: %s\n}", list(u.allowed.Publish), list(u.allowed.Subscribe))
}

// JSON returns the value of that block.
func (u User) JSON() string {
	type rules struct {
		Allow []string `json:"allow"`
	}
	return string(marshal.JSON.Encode(struct {
		Publish   rules `json:"publish"`
		Subscribe rules `json:"subscribe"`
	}{rules{u.allowed.Publish}, rules{u.allowed.Subscribe}}))
}

// NSC returns the shell command that adds the user to nsc's current account.
func (u User) NSC() string {
	lines := []string{"nsc add user --name " + shellescape.Quote(u.name)}
	for _, subject := range u.allowed.Publish {
		lines = append(lines, "--allow-pub "+shellescape.Quote(subject))
	}
	for _, subject := range u.allowed.Subscribe {
		lines = append(lines, "--allow-sub "+shellescape.Quote(subject))
	}
	return strings.Join(lines, " \\\n  ")
}

// ControlLine returns a max_control_line that is enough for the user to connect with a JWT.
func (u User) ControlLine() (int, error) {
	claims := jwt.NewUserClaims(newSeed(nkeys.PrefixByteUser).public())
	claims.Name = u.name
	claims.Pub.Allow = u.allowed.Publish
	claims.Sub.Allow = u.allowed.Subscribe
	token, err := claims.Encode(newSeed(nkeys.PrefixByteAccount))
	const step = 4096 // also more than the rest of the CONNECT line
	return (len(token)/step + 2) * step, err
}
