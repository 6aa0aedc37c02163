package protocol

import "github.com/jobcar/jobcar/codec"

// Sealed stands in for a request's env and secret on the bus. See package seal.
type Sealed struct {
	// To and From are the public keys of the recipient and the sender.
	To   string `json:"to"`
	From string `json:"from"`
	Box  []byte `json:"box"`
}

// OpSealKey asks a runner for the public key of the jobs that are sent to it with --on.
var OpSealKey = codec.Op[codec.None, SealKeyReply]{Name: "seal_key"}

// SealKeyReply answers OpSealKey. Key is empty if the runner has none.
type SealKeyReply struct {
	Key string `json:"key"`
}
