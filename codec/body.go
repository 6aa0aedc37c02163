package codec

// Body describes bytes that are stored in JetStream, in pieces. It has no subject.
// That follows from whose job the bytes belong to, so a Body cannot point at another's.
type Body struct {
	// Key is the random token in the subjects of the pieces.
	Key  string `json:"key"`
	Size int64  `json:"size"`
	// PieceSize is the size of every piece but the last.
	PieceSize int `json:"piece_size"`
	// SHA256 is the digest of the whole, in hexadecimal.
	SHA256 string `json:"sha256"`
	// Expires is when the server may drop the first piece, in Unix ms.
	Expires int64 `json:"expires,omitempty"`
}
