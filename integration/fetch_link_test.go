package integration

import (
	"testing"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/protocol"
)

func TestFetchFollowsNoLinkThatComesAfterTheCheck(t *testing.T) {
	w := newWorld(t)
	id := w.finished(`mkdir "$JOBCAR_ARTIFACTS/sub"; echo x >"$JOBCAR_ARTIFACTS/sub/file"`)
	c := w.client()
	fetch := func(to, duringCheck string) error {
		ctx := protocol.WithWriteCheck(t.Context(), func([]string) error {
			w.shellOutput(duringCheck)
			return nil
		})
		_, err := c.Fetch(ctx, codec.FetchParams{JobRef: codec.JobRef{JobID: id}, To: w.path(to)})
		return err
	}
	w.shellOutput("mkdir -p out/protected; ln -s out/protected earlier")
	equal(t, fetch("later", "ln -s out/protected later") != nil, true)
	equal(t, fetch("out", "ln -s protected out/sub") != nil, true)
	equal(t, w.shellOutput("ls -A out/protected"), "")

	check(t, fetch("earlier", "true"))
	equal(t, readFile(t, w.path("out/protected/sub/file")), "x\n")
}
