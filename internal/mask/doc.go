// Package mask replaces secrets in a job's output and transcript with Marker.
//
// What always holds:
//
//   - No secret comes out whole, however the input is split into writes, and also if
//     colour codes or carriage returns stand inside it.
//   - No part of a secret comes out either, however long the input pauses inside it.
//     Only Stream.Flush, at the end of the input, returns what may be the beginning of one.
//   - Text that has no secret comes out unchanged. Only Stream.Pause may add to it.
//   - Time grows with the size of the input times the number of secrets.
//
// Masking guards against accidents. A job that encodes a secret, or prints it in
// parts with other text between, still reveals it.
package mask
