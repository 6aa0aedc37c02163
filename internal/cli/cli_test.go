package cli

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestInboxBoundsConnectingByItsWait(t *testing.T) {
	flags := inboxFlags{InboxParams: codec.InboxParams{WaitMS: 250}}
	if timeout := flags.access().timeoutMS; timeout == nil || *timeout != 250 {
		t.Errorf("the timeout is %v", timeout)
	}
	flags.Follow = true
	if timeout := flags.access().timeoutMS; timeout != nil {
		t.Errorf("a follower gives up after %d ms", *timeout)
	}
}

func TestWhichCommandsActAsTheConversation(t *testing.T) {
	root := newApp().root()
	for path, want := range map[string]bool{"start": true, "daemon list": true, "mcp": false, "hook": false, "parse-shell": false} {
		cmd, _, err := root.Find(strings.Fields(path))
		if err != nil || actsAsConversation(cmd) != want {
			t.Errorf("%s: want %v (%v)", path, want, err)
		}
	}
}
