package seal

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

// A file has a key on a line. A key alone serves for every destination, and is what
// NATS's own tools write. A fleet's credentials end in lines that name their keys:
//
//	jobcar-seal-v1 pool build XBQ…
//
// NATS clients ignore what follows a credentials file's two blocks.
const (
	linePrefix = "jobcar-seal-v"
	lineLabel  = linePrefix + "1"
)

// Keys are the keys of one file.
type Keys map[Destination]Key

// MemberKeys returns the keys for a session of a fleet: its own, the public keys of the
// pools in submit, and the private keys of those in serve. All are derived from the seed
// of the fleet's account, so credentials that are written at any time agree.
func MemberKeys(accountSeed []byte, session string, submit, serve []string) Keys {
	all := OperatorKeys(accountSeed)
	keys := Keys{Session(session): all.of(Session(session))}
	for _, name := range submit {
		keys[Pool(name)] = Key{Public: all.of(Pool(name)).Public}
	}
	for _, name := range serve {
		keys[Pool(name)] = all.of(Pool(name))
	}
	return keys
}

// OperatorKeys returns the keys of every pool and session of a fleet.
func OperatorKeys(accountSeed []byte) Keys {
	return Keys{fleetRoot: derive(string(accountSeed), fleetRoot)}
}

// of returns the key for a destination, or the zero Key.
func (k Keys) of(to Destination) Key {
	if key, found := k[to]; found {
		return key
	}
	if root := k[fleetRoot]; root.private != nil {
		return derive(root.text(), to)
	}
	return k[anywhere]
}

// AppendTo returns a credentials file with the keys added at its end.
func (k Keys) AppendTo(creds []byte) []byte {
	creds = append(creds, "\n# Keys that seal the env and secret of jobs. One that starts with S is private.\n"...)
	for _, name := range slices.Sorted(maps.Keys(k)) {
		creds = fmt.Appendln(creds, lineLabel, name, k[name].text())
	}
	return creds
}

// readKeys returns the keys in a file, and ignores its other lines.
func readKeys(path string) (Keys, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	keys := Keys{}
	for line := range strings.Lines(string(marshal.DecodeText(file))) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		key, valid := parseKey(words[len(words)-1])
		switch {
		case len(words) == 1 && valid:
			keys[anywhere] = key
		case words[0] == lineLabel && len(words) > 2 && valid:
			keys[Destination(strings.Join(words[1:len(words)-1], " "))] = key
		case strings.HasPrefix(words[0], linePrefix):
			return nil, fmt.Errorf("%s has a seal key that is damaged, or is from a newer jobcar", path)
		}
	}
	return keys, nil
}

// CheckFile refuses a seal_key that is not a file with a key. An empty path is no setting.
func CheckFile(path string) error {
	if path == "" {
		return nil
	}
	if _, isKey := parseKey(filepath.Base(path)); isKey {
		return codec.InvalidArgument.Errorf("seal_key must name a file that holds the key, not be the key itself")
	}
	keys, err := readKeys(path)
	if err == nil && len(keys) == 0 {
		err = fmt.Errorf("%s holds no curve key", path)
	}
	if err != nil {
		return codec.InvalidArgument.Errorf("seal_key: %v; `jobcar fleet key FILE` makes one", err)
	}
	return nil
}

// CreateFile writes a new private key, and returns its public key. If the file exists,
// the error is fs.ErrExist: jobs may be queued that only its key opens.
func CreateFile(path string) (public string, err error) {
	key := NewKey()
	draft := path + "." + codec.RandomToken()
	if err := home.CreateFile(draft, []byte(key.text()+"\n")); err != nil {
		return "", err
	}
	// Unlike a rename, a link fails if another process has been first.
	linkErr := os.Link(draft, path)
	if errors.Is(linkErr, fs.ErrExist) {
		linkErr = fs.ErrExist
	}
	return key.Public, errors.Join(linkErr, os.Remove(draft), home.Sync(filepath.Dir(path)))
}
