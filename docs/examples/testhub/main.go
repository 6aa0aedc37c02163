// Command testhub is a hub that runs each package's tests in a subagent of its
// own, and sums their typed answers. Nothing in it polls.
//
//	go run ./docs/examples/testhub [PACKAGES]
//
// It is also its own subagent: the hub starts "testhub -package P" as a task.
package main

import (
	"context"
	"flag"
	"log"
)

// counts is what each task yields, and schema is what the hub holds that to.
type counts struct {
	Passed int `json:"passed"`
	Failed int `json:"failed"`
}

const schema = `{
	"type": "object", "required": ["passed", "failed"], "additionalProperties": false,
	"properties": {"passed": {"type": "integer", "minimum": 0}, "failed": {"type": "integer", "minimum": 0}}
}`

func main() {
	pkg := flag.String("package", "", "be the task that tests this package")
	careful := flag.Bool("careful", false, "as that task, vet it in a nested job, and ask the hub how to test")
	flag.Parse()
	log.SetFlags(0)
	var err error
	if *pkg == "" {
		err = hub(context.Background(), flag.Args())
	} else {
		err = task(context.Background(), *pkg, *careful)
	}
	if err != nil {
		log.Fatal(err)
	}
}
