package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/service"
	"github.com/jobcar/jobcar/subjects"
)

// The server derives these files from a stream's blocks, and rebuilds them if they are missing.
const (
	indexFile  = "index.db"
	expiryFile = "thw.db"
)

func streamsDir(slot service.Slot) string {
	return filepath.Join(slot.Dir, server.JetStreamStoreDir, server.DEFAULT_GLOBAL_ACCOUNT, "streams")
}

// startChecked starts the server, and makes it verify every block by first removing
// the indexes. With an index it would trust the blocks, and later skip a damaged
// message silently. If there was damage, it reports that and starts the server again.
func startChecked(slot service.Slot, log *serverLog, password string, start func() (*server.Server, error)) (*server.Server, error) {
	if err := errors.Join(removeUnfinished(slot), removeDerived(slot, indexFile)); err != nil {
		return nil, err
	}
	srv, err := start()
	if err != nil {
		return nil, err
	}
	damaged, err := damagedStreams(srv, password)
	if err == nil && len(damaged) == 0 {
		return srv, nil
	}
	srv.Shutdown()
	srv.WaitForShutdown()
	if err != nil {
		return nil, err
	}
	report := fmt.Sprintf("a block of %s was damaged, or cut short by a power cut, and the broker dropped the rest of it", strings.Join(damaged, " and "))
	log.log.Error(report)
	_ = home.WriteFile(filepath.Join(slot.Dir, home.StreamDamage), []byte(report)) // on a full disk, the log has it
	// The lost messages' sequence numbers will be reused, and must not keep their old expiry times.
	if err := errors.Join(removeDerived(slot, indexFile), removeDerived(slot, expiryFile)); err != nil {
		return nil, err
	}
	return start()
}

func removeDerived(slot service.Slot, name string) error {
	for _, stream := range subjects.Streams() {
		err := os.Remove(filepath.Join(streamsDir(slot), string(stream), "msgs", name))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// damagedStreams returns the streams that the server truncated as it started. It
// reports that only in a stream's detailed info, in a field that nats.go does not decode.
func damagedStreams(srv *server.Server, password string) (names []string, err error) {
	conn, err := nats.Connect("", nats.InProcessServer(srv), nats.UserInfo(user, password), nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, stream := range subjects.Streams() {
		answer, err := conn.Request(fmt.Sprintf(server.JSApiStreamInfoT, stream), []byte(`{"deleted_details":true}`), time.Minute)
		if err != nil {
			return nil, err
		}
		var info struct {
			State struct{ Lost server.LostStreamData }
		}
		if err := json.Unmarshal(answer.Data, &info); err != nil {
			return nil, err
		}
		if info.State.Lost.Bytes > 0 {
			names = append(names, string(stream))
		}
	}
	return names, nil
}
