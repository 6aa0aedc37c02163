package harness

import (
	"bytes"
	"errors"
	"path/filepath"
)

// modParts returns the files of Claude Code's mod. It loads any plugin that it finds among its skills.
func modParts(configDir string) []part {
	dir := filepath.Join(configDir, "skills", serverName)
	return []part{
		{filepath.Join(dir, "hooks", "jobcar.ts"), plugin{Claude, "claude.ts"}},
		{filepath.Join(dir, "hooks", "hooks.json"), manifest(`"modules": ["./jobcar.ts"]`)},
		{filepath.Join(dir, ".claude-plugin", "plugin.json"), manifest(`"name": "` + serverName + `"`)},
	}
}

// manifest is a JSON file that is all jobcar's. It has this member, and a description.
type manifest string

const manifestMark = "Written by `jobcar install`."

func isManifest(text []byte) bool { return bytes.Contains(text, []byte(manifestMark)) }

func (m manifest) add(text []byte, _ Command) ([]byte, error) {
	if len(text) > 0 && !isManifest(text) {
		return nil, errors.New("jobcar did not write it, so move it away first")
	}
	wanted := []byte("{\n  " + string(m) + ",\n" + `  "description": "Holds jobs to the rules and sandbox of Bash. ` + manifestMark + "\"\n}\n")
	if bytes.Equal(wanted, unix(text)) {
		return text, nil
	}
	return wanted, nil
}

func (manifest) remove(text []byte) ([]byte, error) {
	if isManifest(text) {
		return nil, nil
	}
	return text, nil
}

func (manifest) command([]byte) Command { return nil }
