package notice

import (
	"fmt"

	"github.com/jobcar/jobcar/codec"
)

// PatchScheme is that of the pointer to a job's patch.
const PatchScheme = "patch://"

// OriginalsSuffix after the id of a patch asks for the changed files as they were before.
const OriginalsSuffix = "/originals"

// PatchSummary says in one line how large a job's patch is, and what to do with it. The job must have one.
func PatchSummary(r codec.Result) string {
	files := "files"
	if r.Patch.Files == 1 {
		files = "file"
	}
	id := inline(r.JobID)
	return fmt.Sprintf("%d %s changed, +%d -%d; read it at %s%s, apply it with `jobcar apply %s`",
		r.Patch.Files, files, r.Patch.Insertions, r.Patch.Deletions, PatchScheme, id, id)
}

// patchLine returns the line about a job's patch, if it has one.
func patchLine(r codec.Result) []piece {
	if r.Patch == nil {
		return nil
	}
	return []piece{{text: "\nPatch: " + PatchSummary(r)}}
}
