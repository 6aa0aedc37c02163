//go:build harnesses && !race

package integration

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTypeScriptMCPClient(t *testing.T) {
	w := newWorld(t)
	dir, err := filepath.EvalSymlinks(w.dir)
	check(t, err)
	check(t, os.CopyFS(dir, os.DirFS("testdata/mcpclient")))
	check(t, os.Symlink(npmInstall(t, "@modelcontextprotocol/sdk@1.32.3"), w.path("node_modules")))
	contains(t, tooling(t, dir, append(w.env, "JOBCAR_SESSION="+w.session), "node", "client.mjs"), "called ")
	w.inboxIsEmpty()
}

// TestAdaptersTypeCheck checks them against the harnesses' own declarations.
func TestAdaptersTypeCheck(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tools := npmInstall(t, "typescript@7.1.2", "@opencode-ai/plugin@1.19.6")
	check(t, os.CopyFS(dir, os.DirFS("../internal/harness/adapters")))
	check(t, os.Mkdir(dir+"/node_modules", 0o700))
	pi := npmInstall(t, piPackage)
	for _, scope := range []string{pi + "/@earendil-works", pi + "/@types", tools + "/@opencode-ai"} {
		check(t, os.Symlink(scope, filepath.Join(dir, "node_modules", filepath.Base(scope))))
	}
	tooling(t, dir, nil, tools+"/.bin/tsc", "--project", ".")
}
