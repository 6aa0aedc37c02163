package protocol

import "github.com/jobcar/jobcar/codec"

// ErrDraining answers a worker's take once its sidecar has begun to drain.
var ErrDraining = &codec.Error{Code: codec.Unavailable, Message: "the sidecar is draining, and takes no more tasks"}
