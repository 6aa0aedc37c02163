// Package schema holds the JSON Schema of every operation's request and reply.
//
// The schema is generated from the types of package codec, and their comments are its
// descriptions. After a change to those, run `go generate ./internal/schema`. That also
// rewrites docs/reference.md and the types of the TypeScript client.
package schema

import _ "embed"

//go:generate go run ./generate

// JSON is the schema. That of an operation's request is at /properties/OP/properties/request.
//
//go:embed schema.json
var JSON []byte
