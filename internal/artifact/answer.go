package artifact

import "github.com/jobcar/jobcar/codec"

// Answer is the structured output of a worker's task. It comes in a request and not in
// files, and if it is small it is kept only in the result, which costs no sync of its own.
type Answer struct {
	Schema codec.RawJSON
	// Data is empty if the worker has sent it ahead, into the result file.
	Data codec.RawJSON
	// Void says that the task has no data, whatever was sent ahead.
	Void bool
}
