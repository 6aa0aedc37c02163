package local

import (
	"encoding/json"

	"github.com/jobcar/jobcar/internal/home"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/settings"
)

// specVersion is the version of a Spec. The first one had no number.
const specVersion = 2

// Spec tells a detached sidecar what to serve. After an upgrade it can come from a keeper or
// a client of the earlier version, which starts whatever program is now at its own path.
type Spec struct {
	Version  int               `json:"v"`
	Home     string            `json:"home"`
	Session  string            `json:"session"`
	Settings settings.Settings `json:"settings"`
}

// ReadSpec decodes a Spec, and brings an earlier one up to date.
func ReadSpec(encoded []byte) (Spec, error) {
	var spec Spec
	if err := json.Unmarshal(encoded, &spec); err != nil {
		return spec, err
	}
	// A Spec does not tell defaults from what was given, and this default has changed.
	const firstMaxArtifacts = 64 << 20
	if spec.Version < specVersion && spec.Settings.MaxArtifacts == firstMaxArtifacts {
		remembered, err := Target{Home: home.Home(spec.Home), Session: spec.Session}.Settings()
		if err != nil {
			return spec, err
		}
		spec.Settings.MaxArtifacts = remembered.MaxArtifacts
	}
	return spec, marshal.CheckVersion("the request to start a sidecar", spec.Version, specVersion)
}
