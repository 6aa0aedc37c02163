// Package config stands for a program's own package, which Go initialises before package sidecar.
package config

import "os"

func init() {
	if os.Getenv("EMBEDDER_TOKEN") == "" {
		panic("EMBEDDER_TOKEN is not set")
	}
	// The file is in the program's working directory, and gets a mark for each run.
	runs, err := os.OpenFile("runs", os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		panic(err)
	}
	if _, err := runs.WriteString("x"); err != nil {
		panic(err)
	}
	_ = runs.Close()
}
