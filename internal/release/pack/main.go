// Pack writes the packages of a release. .ci/release runs it at the root of the repository:
//
//	go run ./internal/release/pack DIRECTORY OS/ARCH=PROGRAM...
package main

import (
	"log"
	"os"
	"strings"

	"github.com/jobcar/jobcar/internal/release"
	"github.com/jobcar/jobcar/internal/version"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: pack DIRECTORY OS/ARCH=PROGRAM...")
	}
	r := release.Release{Version: version.Release, License: read("LICENSE"), Readme: read("README.md")}
	for _, arg := range os.Args[2:] {
		target, path, _ := strings.Cut(arg, "=")
		system, arch, _ := strings.Cut(target, "/")
		r.Programs = append(r.Programs, release.Program{OS: system, Arch: arch, Content: read(path)})
	}
	if err := r.Write(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func read(path string) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	return content
}
