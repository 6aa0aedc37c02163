package job

import (
	"reflect"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

// storedKeys are those of format version 1.
const storedKeys = `id owner ownerless epoch starter adopted keys order seq runner remote pool submitted place claimed queue_ms judged late
	trace description command args shell argv sandbox dir user background max_ms type agent schema strict stdin open_stdin pty moved depth
	function hosted sender notice daemon status was_queued keeper process accepted started finished outcome
	stage published consumed expires dead evicted long bytes`

// A key that is renamed, or used by two parts, loses data. MessagePack also stops
// flattening a part that repeats another's key.
func TestStoredKeysAreKeptAndFlat(t *testing.T) {
	count := map[string]int{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Record]()) {
		if !field.Anonymous {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			count[key]++
		}
	}
	for key := range strings.FieldsSeq(storedKeys) {
		if count[key] != 1 {
			t.Errorf("%d fields are stored as %q", count[key], key)
		}
	}
	var stored map[string]any
	if err := marshal.Unpack(marshal.Pack(Record{Delivery: Delivery{Dead: true}}), &stored); err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"command", "owner", "status", "runner", "dead"} {
		if _, found := stored[key]; !found {
			t.Errorf("%q is not at the top of %v", key, stored)
		}
	}
}

func TestMessageHasNoOutcomeUntilItIsAResult(t *testing.T) {
	message := NewMessage(&codec.Sender{From: "a"}, "a")
	if message.Kind() != KindMessage || message.IsJob() || !message.Ended() || message.Outcome != nil {
		t.Errorf("got %+v", message)
	}
	result := message.Result(Text{Result: "hello"})
	if result.Status != codec.Completed || result.ExitCode == nil || *result.ExitCode != 0 || result.Type != "message" || result.Result != "hello" {
		t.Errorf("got %+v", result)
	}
}

func TestResultSurvivesItsOwnersRecord(t *testing.T) {
	daemon := Record{ID: "dmn", Daemon: NewDaemon(codec.DaemonSpec{}, nil)}
	ran := Record{ID: "job", Spec: Spec{Type: "task", AgentID: "x", Description: "d", Traceparent: "t"}, Ownership: Ownership{Epoch: 3, Moved: true}}
	ran.Pool = "gpu"
	ran.StartedAt = 10
	ran.End(codec.Outcome{Cause: codec.Exited, ExitCode: new(7), Detail: "why"}, 25)
	for _, original := range []Record{
		ran,
		NewMessage(&codec.Sender{From: "a", Epoch: 2}, ""),
		NewNotice(daemon, 1, codec.DaemonNotice{DaemonEvent: codec.DaemonReady, DaemonPort: 80}, codec.Outcome{}, 10, 25),
	} {
		want := original.Result(Text{})
		copied := Record{ID: original.ID}
		copied.CopyFromResult(want)
		if got := copied.Result(Text{}); copied.Kind() != original.Kind() || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
