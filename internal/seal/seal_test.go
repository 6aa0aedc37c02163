package seal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
)

var (
	values  = Values{Env: map[string]string{"A": "b"}, Secret: map[string]string{"TOKEN": "hunter2\xff"}}
	purpose = Purpose{To: Pool("build"), Owner: "hub", JobID: "job_1", Script: "make"}
	account = []byte("the seed of an account")
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) {
		t.Errorf("got %v, want an error with %q", err, mention)
	}
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "keys")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func withCreds(t *testing.T, keys Keys) Keyring {
	return Keyring{Creds: write(t, string(keys.AppendTo(nil)))}
}

func TestOnlyThePoolsRunnersOpenAndOnlyForThatJob(t *testing.T) {
	hub := withCreds(t, MemberKeys(account, "hub", []string{"build"}, nil))
	runner := withCreds(t, MemberKeys(account, "r1", []string{"build"}, []string{"build"}))
	key, err := hub.PublicKey(purpose.To)
	check(t, err)
	sealed, err := Seal(values, purpose, key)
	check(t, err)

	for _, keyring := range []Keyring{runner, withCreds(t, OperatorKeys(account))} {
		got, err := keyring.Open(sealed, purpose)
		if err != nil || !reflect.DeepEqual(got, values) {
			t.Errorf("got %v, %v", got, err)
		}
	}
	for _, keyring := range []Keyring{
		{}, hub, withCreds(t, MemberKeys(account, "build", nil, []string{"gpu"})), withCreds(t, OperatorKeys([]byte("another fleet"))),
	} {
		_, err := keyring.Open(sealed, purpose)
		wantError(t, err, "lacks the private key of pool build")
	}
	for _, other := range []Purpose{
		{purpose.To, "mallory", purpose.JobID, purpose.Script},
		{purpose.To, purpose.Owner, "job_2", purpose.Script},
		{purpose.To, purpose.Owner, purpose.JobID, "env"},
	} {
		_, err := runner.Open(sealed, other)
		wantError(t, err, "another job or caller")
	}
	sealed.Box[len(sealed.Box)-1]++
	_, err = runner.Open(sealed, purpose)
	wantError(t, err, "damaged")
}

func TestKeyFiles(t *testing.T) {
	key := NewKey()
	for _, content := range []string{key.text(), key.Public, "\ufeff\r\n  " + key.text() + " \r\n\r\n"} {
		path := write(t, content)
		check(t, CheckFile(path))
		if got, err := (Keyring{SealKey: path}).PublicKey(Session("any")); got != key.Public {
			t.Errorf("%q gave %q, %v", content, got, err)
		}
	}
	wantError(t, CheckFile(write(t, key.text()[1:])), "holds no curve key")
	wantError(t, CheckFile(write(t, "jobcar-seal-v2 pool a "+key.Public)), "newer jobcar")
	wantError(t, CheckFile("/"+key.text()), "must name a file")
	if _, err := CreateFile(write(t, "")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("writing over a file: %v", err)
	}
}

func TestSidecarsThatMakeTheHomesKeyAtOnceAgree(t *testing.T) {
	keyring := Keyring{HomeKey: filepath.Join(t.TempDir(), "seal.key")}
	keys := make([]string, 8)
	var makers sync.WaitGroup
	for i := range keys {
		makers.Go(func() { keys[i], _ = keyring.PublicKey(purpose.To) })
	}
	makers.Wait()
	for _, key := range keys {
		if key == "" || key != keys[0] {
			t.Fatalf("got the keys %q", keys)
		}
	}
}
