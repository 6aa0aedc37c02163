package server

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.uber.org/goleak"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
	"github.com/jobcar/jobcar/internal/session"
	"github.com/jobcar/jobcar/internal/settings"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Access is checked before a request reaches any part of the sidecar, so this server has none.
func TestStrangerCanOnlyAskAboutItsOwnJobs(t *testing.T) {
	set := &settings.Settings{Allow: []string{"friend"}}
	if err := set.Complete(); err != nil {
		t.Fatal(err)
	}
	s := New(Config{Settings: set, Sessions: session.NewRegistry("a", nil)})
	permitted := func(caller string) (ops []string) {
		for op := range s.handlers {
			_, err := s.prepare(t.Context(), &request{Requester: session.Requester{Owner: caller}, op: op, body: []byte("not a body")})
			if !codec.PermissionDenied.Is(err) {
				ops = append(ops, op)
			}
		}
		slices.Sort(ops)
		return ops
	}
	stranger := []string{
		codec.OpGet.Name, codec.OpWait.Name, codec.OpResult.Name, codec.OpStop.Name, codec.OpForget.Name, codec.OpOutput.Name, codec.OpLogs.Name,
		codec.OpRead.Name, codec.OpInput.Name, codec.OpWatch.Name, codec.OpDaemonStatus.Name, codec.OpDaemonWait.Name, codec.OpDaemonStop.Name,
		protocol.OpHold.Name, protocol.OpAdopted.Name, protocol.OpRemoteStatus.Name, protocol.OpWaiting.Name, protocol.OpSiblings.Name, protocol.OpStdin.Name, protocol.OpServing.Name,
		protocol.OpSealKey.Name,
		protocol.OpSubmit.Name, protocol.OpCheckJobs.Name, // their handlers refuse all but the resuming of its own agent
	}
	friend := slices.Concat(stranger, []string{
		codec.OpStart.Name, codec.OpList.Name, codec.OpDaemonStart.Name, codec.OpDaemonList.Name, codec.OpDaemonRestart.Name,
		protocol.OpUpload.Name,
	})
	for caller, want := range map[string][]string{"stranger": stranger, "friend": friend} {
		slices.Sort(want)
		if got := permitted(caller); !slices.Equal(got, want) {
			t.Errorf("%s may call %v, want %v", caller, got, want)
		}
	}
}

func TestTextIsComputedOnceAndCutBetweenCharacters(t *testing.T) {
	want := strings.Repeat("aé€", 10)
	cache := newTextCache()
	computed := 0
	got := ""
	for page := (pager{limit: 4}); page.offset < int64(len(want)); {
		piece, err := cache.page("key", page, func() (string, error) {
			computed++
			return want, nil
		})
		if err != nil || !utf8.ValidString(piece.Content) {
			t.Fatalf("%+v, %v", piece, err)
		}
		got += piece.Content
		page.offset = piece.NextOffset
	}
	if got != want || computed != 1 || len(cache.texts) != 0 {
		t.Errorf("got %q, computed %d times, %d left in the cache", got, computed, len(cache.texts))
	}
}
