package broker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

// removeUnfinished removes empty streams whose creation was interrupted. The server
// writes a stream's configuration, and then its checksum. It skips a stream that has
// no checksum, and does not write one when the stream is created again. That stream
// would then accept messages, but be unreadable at the next start.
func removeUnfinished(slot service.Slot) error {
	for _, stream := range subjects.Streams() {
		dir := filepath.Join(streamsDir(slot), string(stream))
		_, configErr := os.Stat(filepath.Join(dir, server.JetStreamMetaFile))
		_, sumErr := os.Stat(filepath.Join(dir, server.JetStreamMetaFileSum))
		if configErr != nil || !errors.Is(sumErr, fs.ErrNotExist) || holdsMessages(dir) {
			continue
		}
		if err := errors.Join(os.RemoveAll(dir), home.Sync(streamsDir(slot))); err != nil {
			return err
		}
	}
	return nil
}
