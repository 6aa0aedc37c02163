// Command embedder runs a sidecar in its own process, and prints what one job printed.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/jobcar/jobcar/codec"
	_ "github.com/jobcar/jobcar/integration/testdata/embedder/config"
	"github.com/jobcar/jobcar/sidecar"
)

func main() {
	ctx := context.Background()
	car, err := sidecar.Start(ctx, sidecar.Config{Session: "hub"})
	check(err)
	c, err := car.Client(ctx)
	check(err)
	job, err := c.Start(ctx, codec.StartParams{Command: "echo it works", Description: "try a job"})
	check(err)
	fmt.Print(*job.OutputTail)
	c.Close()
	check(car.Shutdown(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
