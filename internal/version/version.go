// Package version says which jobcar this is.
package version

// Release is the semantic version of this source.
const Release = "0.2.0"
