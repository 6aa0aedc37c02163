// Package protocol holds what only jobcar's own processes need of the wire protocol:
// the operations between sidecars, and the binding of a request's body to its
// parameters. What users send and get is in package codec.
package protocol

import "github.com/jobcar/jobcar/codec"

// Operations that jobcar's own processes use.
var (
	OpHold         = codec.Op[HoldParams, codec.None]{Name: "hold", Summary: "Keep or give up what a holder was offered"}
	OpUpload       = codec.Op[UploadParams, codec.None]{Name: "upload", Summary: "Accept a piece of a large file for a job"}
	OpSubmit       = codec.Op[SubmitParams, codec.Job]{Name: "submit", Summary: "Accept a job from its owner's sidecar"}
	OpAdopted      = codec.Op[AdoptedParams, codec.None]{Name: "adopted", Summary: "Note the epoch that a job now belongs to"}
	OpReassign     = codec.Op[ReassignParams, codec.Job]{Name: "reassign", Summary: "Give a job to another owner"}
	OpRemoteStatus = codec.Op[codec.JobRef, RemoteStatus]{Name: "standing", Summary: "Tell a job's owner whether it is still here"}
	OpSiblings     = codec.Op[codec.JobRef, codec.PeerList]{Name: "siblings", Summary: "Tell a job's runner of the other jobs of its owner"}
	OpStdin        = codec.Op[StdinParams, codec.Text]{Name: "stdin", Summary: "Give a large stdin_file to the runner that took its job from a pool"}
	OpServing      = codec.Op[ServingParams, ServingReply]{Name: "serving", Summary: "Say whether a request is still being served"}
	OpMakeRoom     = codec.Op[codec.None, codec.None]{Name: "make_room", Summary: "Give up disk that another session of the home needs"}
	OpShutdown     = codec.Op[ShutdownParams, codec.None]{Name: "shutdown", Summary: "End the sidecar"}
)
