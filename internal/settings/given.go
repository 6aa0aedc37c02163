package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
)

const (
	fileName    = "settings.json"
	fileVersion = 1
)

// Given holds the settings that a user gave, by name and as typed. Only these are
// saved, so that a default can change from one version to the next.
type Given map[string][]string

type file struct {
	Version  int   `json:"v"`
	Settings Given `json:"settings"`
}

// Over returns base with g's settings on top. If g names a different bus, all of
// base's bus settings are dropped, so that credentials and trust do not carry over.
func (g Given) Over(base Given) Given {
	merged := Given{}
	for name, value := range base {
		if !IsBusSetting(name) || !g.changesBus(base) {
			merged[name] = value
		}
	}
	maps.Copy(merged, g)
	return merged
}

// changesBus reports whether g names a different server or context than base.
func (g Given) changesBus(base Given) bool {
	for _, name := range []string{"server", "context"} {
		if value, named := g[name]; named && fmt.Sprint(value) != fmt.Sprint(base[name]) {
			return true
		}
	}
	return false
}

// Bus returns the part of g that chooses the bus.
func (g Given) Bus() Given {
	bus := maps.Clone(g)
	maps.DeleteFunc(bus, func(name string, _ []string) bool { return !IsBusSetting(name) })
	return bus
}

// Resolve parses g, and fills in the defaults.
func (g Given) Resolve() (Settings, error) {
	var s Settings
	for _, p := range All() {
		if texts, named := g[p.Name]; named {
			if err := parse(p, p.In(&s), texts); err != nil {
				return s, err
			}
		}
	}
	return s, s.Complete()
}

// Load returns the settings last saved for a session.
func Load(dir home.Session) (Given, error) { return load(dir.File(fileName)) }

func load(path string) (Given, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Given{}, nil
	} else if err != nil {
		return nil, err
	}
	var saved file
	err = json.Unmarshal(text, &saved)
	if err := marshal.CheckVersion(path, saved.Version, fileVersion); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove it, and give the settings to `jobcar up` again", path, err)
	}
	return saved.Settings, nil
}

// Save saves g as the session's settings.
func (g Given) Save(dir home.Session) error {
	return home.WriteFile(dir.File(fileName), marshal.JSON.Encode(file{fileVersion, g}))
}
