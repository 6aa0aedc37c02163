package codex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/jobcar/jobcar/internal/version"
)

// settings are Codex's settings for one directory, with every layer applied.
type settings struct {
	Config struct {
		AllowLoginShell bool                       `json:"allow_login_shell"`
		Features        map[string]json.RawMessage `json:"features"`
		Plugins         map[string]json.RawMessage `json:"plugins"`
	} `json:"config"`
	Layers []struct {
		Name struct {
			Type   string `json:"type"`
			File   string `json:"file"`
			Folder string `json:"dotCodexFolder"`
		} `json:"name"`
		DisabledReason string `json:"disabledReason"` // as for an untrusted project
	} `json:"layers"`
	// Requirements are an administrator's, and nil if there are none.
	Requirements *struct {
		Network  *struct{}       `json:"network"`
		Features map[string]bool `json:"featureRequirements"`
	} `json:"requirements"`
	Directories []struct {
		Hooks []hook `json:"hooks"`
	} `json:"data"`
}

// readSettings asks a second Codex, started like the first, for its settings.
func (p Process) readSettings(ctx context.Context, dir string) (*settings, error) {
	flags, err := p.profileOverrides()
	if err != nil {
		return nil, err
	}
	flags = append(flags, p.overrides()...)
	// With plugins on, Codex starts to download their catalog. Only one that is
	// installed can matter here, for its hooks.
	s, err := p.askAppServer(ctx, dir, append(flags, "--disable=apps", "--disable=plugins"))
	if err == nil && len(s.Config.Plugins) > 0 {
		return p.askAppServer(ctx, dir, append(flags, "--disable=apps"))
	}
	return s, err
}

// profileOverrides turns Codex's profile into flags, since app-server takes no --profile.
func (p Process) profileOverrides() (flags []string, err error) {
	if p.profile() == "" {
		return nil, nil
	}
	text, err := os.ReadFile(filepath.Join(p.home(), p.profile()+".config.toml"))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var profile map[string]any
	if err := toml.Unmarshal(text, &profile); err != nil {
		return nil, err
	}
	for _, key := range []string{"allow_login_shell", "features", "hooks", "plugins", "projects"} {
		if value, found := profile[key]; found {
			var line strings.Builder
			if err := toml.NewEncoder(&line).SetTablesInline(true).Encode(map[string]any{key: value}); err != nil {
				return nil, err
			}
			flags = append(flags, "--config="+strings.TrimSpace(line.String()))
		}
	}
	return flags, nil
}

func (p Process) askAppServer(ctx context.Context, dir string, flags []string) (*settings, error) {
	type object = map[string]any
	requests := []object{
		{"id": 1, "method": "initialize", "params": object{"clientInfo": object{"name": "jobcar", "version": version.Release}, "capabilities": object{"experimentalApi": true}}},
		{"id": 2, "method": "config/read", "params": object{"cwd": dir, "includeLayers": true}},
		{"id": 3, "method": "configRequirements/read", "params": object{}},
		{"id": 4, "method": "hooks/list", "params": object{"cwds": []string{dir}}},
	}
	cmd := p.command(ctx, p.Program, append(flags, "app-server")...)
	stdin, stdinErr := cmd.StdinPipe()
	stdout, stdoutErr := cmd.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, cmd.Start()); err != nil {
		return nil, err
	}
	defer func() { // it exits at the end of its input
		_ = stdin.Close()
		_ = cmd.Wait()
	}()
	s := &settings{}
	replies := json.NewDecoder(stdout)
	for _, request := range requests {
		if err := json.NewEncoder(stdin).Encode(request); err != nil {
			return nil, fmt.Errorf("codex app-server: %w", err)
		}
		if err := readReply(replies, s); err != nil {
			return nil, fmt.Errorf("codex app-server: %s: %w", request["method"], err)
		}
	}
	return s, nil
}

// readReply adds the fields of the next reply to s.
func readReply(replies *json.Decoder, s *settings) error {
	for {
		var message struct {
			Method string
			Result json.RawMessage
			Error  *struct{ Message string }
		}
		if err := replies.Decode(&message); err != nil {
			return err
		}
		if message.Error != nil {
			return errors.New(message.Error.Message)
		}
		if message.Method == "" { // else it is a notification
			return json.Unmarshal(message.Result, s)
		}
	}
}

// feature reports whether a feature is on. It is set as a boolean, or as a table with `enabled`.
func (s *settings) feature(name string, byDefault bool) bool {
	if s.Requirements != nil {
		if on, pinned := s.Requirements.Features[name]; pinned {
			return on
		}
	}
	table := struct{ Enabled bool }{byDefault}
	if json.Unmarshal(s.Config.Features[name], &table.Enabled) != nil {
		_ = json.Unmarshal(s.Config.Features[name], &table) // if it is not set, the default stays
	}
	return table.Enabled
}

// filtersNetwork reports whether Codex sends its commands' traffic through a proxy of its own.
func (s *settings) filtersNetwork() bool {
	return s.feature("network_proxy", false) || s.Requirements != nil && s.Requirements.Network != nil
}

// ruleFiles lists the rules beside each layer of settings, as they are now.
func (s *settings) ruleFiles(systemOnly bool) (files []string, err error) {
	for _, layer := range s.Layers {
		dir := layer.Name.Folder
		if layer.Name.Type == "user" || layer.Name.Type == "system" {
			dir = filepath.Dir(layer.Name.File)
		}
		if dir == "" || layer.DisabledReason != "" || systemOnly && layer.Name.Type != "system" {
			continue
		}
		entries, err := os.ReadDir(filepath.Join(dir, "rules"))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Type().IsRegular() && filepath.Ext(entry.Name()) == ".rules" { // Codex follows no link
				files = append(files, filepath.Join(dir, "rules", entry.Name()))
			}
		}
	}
	return files, nil
}
