package codec

// Stored says where the files are that a result points to, when its job ran in another
// home than its owner's. It passes between sidecars, and callers never get it.
type Stored struct {
	Parts []StoredPart `json:"parts,omitempty"`
	// The parts lie back to back in Inline if they are small, and otherwise in Body.
	Inline []byte `json:"inline,omitempty"`
	Body   *Body  `json:"body,omitempty"`
	// Lacks says why some parts are NotThere.
	Lacks string `json:"lacks,omitempty"`
}

// StoredPart is one file of a result, or the job's output.
type StoredPart struct {
	Name string     `json:"name"`
	In   PartSource `json:"in,omitempty"`
	// Offset and Size locate its bytes in Inline or Body.
	Offset int64 `json:"offset,omitempty"`
	Size   int64 `json:"size,omitempty"`
	// Skipped is how many bytes came before those. Only the end of a long output or text is stored.
	Skipped int64 `json:"skipped,omitempty"`
}

// PartSource says what holds the bytes of a StoredPart.
type PartSource string

// The sources. A part that is the same as a field of the result is not sent twice.
const (
	InBody   PartSource = ""        // Inline or Body
	InText   PartSource = "result"  // Result.Result
	InData   PartSource = "data"    // Structured.Data
	NotThere PartSource = "missing" // nothing: only the runner has it
)
