package toolcall

import (
	"errors"
	"os"
	"testing"
)

func TestOpenRefusesALinkThatWasSwappedAfterTheCheck(t *testing.T) {
	dir := t.TempDir()
	link := dir + "/link"
	if err := errors.Join(os.WriteFile(dir+"/open", nil, 0o600), os.WriteFile(dir+"/denied", nil, 0o600), os.Symlink("open", link)); err != nil {
		t.Fatal(err)
	}
	var call Call
	call.AddReads(link)
	call.Compact()
	file, err := call.Open(link)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(file.Close(), os.Remove(link), os.Symlink("denied", link)); err != nil {
		t.Fatal(err)
	}
	if _, err := call.Open(link); !errors.Is(err, errNotJudged) {
		t.Errorf("got %v", err)
	}
}
