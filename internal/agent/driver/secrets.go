package driver

import (
	"sync"

	"github.com/jobcar/jobcar/internal/mask"
)

var secrets = sync.OnceValue(mask.FromEnvironment)

// masked returns text without the job's secrets. The keeper masks the progress and the
// transcript, but not the report or a question. Nor can it recognise a secret that has been
// cut, quoted or respaced, so text is masked before any of that.
func masked(text string) string {
	if len(secrets()) == 0 {
		return text
	}
	return mask.Text(secrets(), text)
}
