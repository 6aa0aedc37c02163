package bus

import (
	"os"
	"strings"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// credentials returns the option that logs in with a credentials file, unless the file
// is for another session. Each reconnect reads it again, so it can be replaced without
// a restart.
func credentials(path, session string) (nats.Option, error) {
	token, _, err := readCredentials(path)
	if err != nil {
		return nil, err
	}
	claims, err := jwt.DecodeUserClaims(token)
	if err != nil {
		return nil, codec.InvalidArgument.Errorf("creds: %s is damaged: %v", path, err)
	}
	mayServe := func(name string) bool { return subjects.Covers(claims.Sub.Allow, subjects.Presence(name)) }
	if mayServe(claims.Name) && !mayServe(session) {
		return nil, codec.PermissionDenied.Errorf("%s is for session %s, not for %s; pass --session %[2]s", path, claims.Name, session)
	}
	return nats.UserJWT(func() (string, error) {
		token, _, err := readCredentials(path)
		return token, err
	}, func(nonce []byte) ([]byte, error) {
		_, key, err := readCredentials(path)
		if err != nil {
			return nil, err
		}
		return key.Sign(nonce)
	}), nil
}

func readCredentials(path string) (token string, key nkeys.KeyPair, err error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return "", nil, codec.InvalidArgument.Errorf("creds: %v", err)
	}
	// Undo what an editor or a paste may have added: a BOM, CRLF, indents, blank lines.
	var text []byte
	for line := range strings.Lines(string(marshal.DecodeText(file))) {
		if line = strings.TrimSpace(line); line != "" {
			text = append(text, line+"\n"...)
		}
	}
	if token, err = jwt.ParseDecoratedJWT(text); err == nil {
		key, err = jwt.ParseDecoratedUserNKey(text)
	}
	if err != nil {
		return "", nil, codec.InvalidArgument.Errorf("creds: %s is not a whole credentials file (%v); `jobcar fleet creds` writes one", path, err)
	}
	return token, key, nil
}
