package artifact

import (
	"os"

	"github.com/jobcar/jobcar/internal/home"
)

// MakeFolder makes a job's $JOBCAR_ARTIFACTS. If it cannot, a job that needs one will say so.
//
// Each job gets a new folder. A process that an earlier job left may still have
// that job's folder open, and must not be able to write into another's result.
func MakeFolder(job home.Job) {
	if job.Confined {
		_ = os.Mkdir(job.Scratch(home.WritableDir), 0o700)
	}
	_ = os.Mkdir(job.Scratch(home.ArtifactsDir), 0o700)
}
