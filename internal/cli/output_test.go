package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
)

func TestOutputInPiecesIsTheSameJSON(t *testing.T) {
	const awkward = "a\"\\\n\x00é世😀\u2028<\xff\xf0\x9f\"content\":\""
	for shift := range len(awkward) {
		for _, content := range []string{awkward[:shift], awkward[shift:] + strings.Repeat(awkward, 3*outputPiece/len(awkward))} {
			reply := codec.Output{JobID: exampleID, Content: content, Size: 7, NextOffset: 7}
			var got bytes.Buffer
			if err := writeOutput(&got, reply); err != nil || got.String() != string(marshal.JSON.Encode(reply))+"\n" {
				t.Fatalf("%d bytes shifted by %d came out differently: %v", len(content), shift, err)
			}
		}
	}
}
