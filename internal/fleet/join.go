package fleet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/seal"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

const (
	// secretPrefix tells a secret from the name of a file. Its JSON follows, in base64.
	secretPrefix  = "jobcar-runner-"
	secretVersion = 1
)

// Secret is all that a runner needs to join a fleet. See Fleet.IssueSecret.
type Secret struct {
	Version int      `json:"v"`
	Name    string   `json:"name"`
	URL     string   `json:"url"`
	Pools   []string `json:"pools"`
	Account string   `json:"account"`
	Key     seed     `json:"key"`
	// SealKeys is the text with which its runners' credentials end.
	SealKeys string `json:"seal_keys"`
}

// ReadSecret returns the secret in value, or in the file that value names. No error shows
// value, which may be a secret that is damaged.
func ReadSecret(value string) (*Secret, error) {
	text := []byte(value)
	file, err := os.ReadFile(value)
	if err == nil {
		text = file
	}
	// An editor or a paste may have added a BOM, or broken the line.
	encoded, isSecret := strings.CutPrefix(strings.Join(strings.Fields(string(marshal.DecodeText(text))), ""), secretPrefix)
	if cause, failed := errors.AsType[*fs.PathError](err); failed && !isSecret {
		return nil, codec.InvalidArgument.Errorf("join is neither a runner secret nor a file that can be read (%v); `jobcar fleet secret` writes one", cause.Err)
	}
	var s Secret
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err == nil {
		err = json.Unmarshal(decoded, &s)
	}
	if err := marshal.CheckVersion("the runner secret", s.Version, secretVersion); err != nil {
		return nil, err
	}
	if !isSecret || err != nil || s.Key.KeyPair == nil || s.URL == "" || subjects.CheckName(s.Name) != nil {
		return nil, codec.InvalidArgument.Errorf("join does not hold a whole runner secret; `jobcar fleet secret` writes one")
	}
	return &s, nil
}

// Join returns the session that a home has under the secret, and the path of its credentials.
// The first call makes the session's key. The secret itself is not stored.
func (s *Secret) Join(ctx context.Context, h home.Home) (session, creds string, err error) {
	dir := filepath.Join(string(h), "runners")
	if err := h.Prepare(); err != nil {
		return "", "", err
	}
	if err := home.MakeDir(dir); err != nil {
		return "", "", err
	}
	lock, err := service.Lock(ctx, filepath.Join(dir, ".lock"))
	if err != nil {
		return "", "", err
	}
	defer func() { _ = lock.Close() }()

	creds = filepath.Join(dir, s.Name+".creds")
	user := newSeed(nkeys.PrefixByteUser)
	earlier, err := os.ReadFile(creds)
	if err == nil {
		if user.KeyPair, err = jwt.ParseDecoratedUserNKey(earlier); err != nil {
			return "", "", fmt.Errorf("%s is damaged (%w); remove it, and this runner joins under a new name", creds, err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", "", err
	}
	session = subjects.EphemeralName(s.Name, user.public())
	// The file is written only when the secret has changed, since `up` then restarts the sidecar.
	source := fmt.Appendf(nil, "\n# Made from the runner secret with the hash %x.\n", sha256.Sum256(marshal.JSON.Encode(s)))
	if bytes.HasSuffix(earlier, source) {
		return session, creds, nil
	}
	text, err := s.credentials(session, user)
	if err != nil {
		return "", "", err
	}
	return session, creds, home.WriteFile(creds, append(text, source...))
}

func (s *Secret) credentials(session string, user seed) ([]byte, error) {
	claims := jwt.NewUserClaims(user.public())
	claims.Name = session
	claims.IssuerAccount = s.Account
	claims.SetScoped(true)
	token, err := claims.Encode(s.Key)
	if err != nil {
		return nil, err
	}
	userSeed, _ := user.Seed()
	text, err := jwt.FormatUserConfig(token, userSeed)
	return seal.OwnKey(userSeed, session).AppendTo(append(text, s.SealKeys...)), err
}
