// Package codec defines what users send to a sidecar and get back: the operations,
// their parameters and replies, and errors.
//
// Every type has one set of field names, its json tags, in JSON and in MessagePack.
package codec
