package artifact

import (
	"errors"
	"io/fs"
	"os"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

const yieldVersion = 1

// Yield is a session's latest `jobcar yield`. It is kept in a file, so that a task
// can end with it while the bus is down.
type Yield struct {
	Version int              `json:"v"`
	Epoch   uint64           `json:"epoch"`
	State   codec.YieldState `json:"state"`
	Data    codec.RawJSON    `json:"data"`
}

// FinalData returns the data if it counts as the task's structured output, or else nil.
func (y Yield) FinalData() []byte {
	if y.State != codec.Final || y.Data == "" {
		return nil
	}
	return []byte(y.Data)
}

// ReadYield returns the yield in a file, or the zero Yield if there is no such file.
func ReadYield(path string) (Yield, error) {
	var y Yield
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return y, nil
	}
	if err != nil {
		return y, err
	}
	err = marshal.UnpackVersioned(path, yieldVersion, data, &y)
	return y, err
}

// WriteYield replaces the yield in a file. If that fails, the old one no longer counts.
func WriteYield(path string, y Yield) error {
	y.Version = yieldVersion
	err := home.WriteFile(path, marshal.Pack(y))
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}
