//go:build tools || netns

package integration

import (
	"path/filepath"
	"sync"
	"testing"
)

const natsCLIVersion = "v0.5.0"

// installNATSCLI takes some minutes the first time.
var installNATSCLI = sync.OnceValues(func() (string, error) {
	return cachedProgram("nats-"+natsCLIVersion, "nats", func(path string) error {
		_, err := runToolWith(".", []string{"GOBIN=" + filepath.Dir(path)}, "go", "install", "github.com/nats-io/natscli/nats@"+natsCLIVersion)
		return err
	})
})

func natsCLI(t *testing.T) string {
	t.Helper()
	path, err := installNATSCLI()
	check(t, err)
	return path
}
