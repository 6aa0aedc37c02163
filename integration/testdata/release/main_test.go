package sidecar_test

import (
	"os"
	"testing"
)

// The release's function_test.go needs these two functions. The release had them in a
// file that imports an internal package, which another module cannot build.

func TestMain(m *testing.M) {
	if os.Getenv(doomedVariable) != "" {
		doomedHub()
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
