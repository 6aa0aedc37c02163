package sidecar_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

// A hub runs a sidecar in its own process, starts a job, and is handed the result.
func Example() {
	ctx := context.Background()
	car, err := sidecar.Start(ctx, sidecar.Config{Session: "hub"})
	if err != nil {
		log.Fatal(err)
	}
	c, err := car.Client(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	if _, err := c.Start(ctx, codec.StartParams{Command: "echo hello", Description: "say hello", Background: true}); err != nil {
		log.Fatal(err)
	}
	// Returning nil consumes the batch. An error has it delivered again.
	show := client.SinkFunc(func(_ context.Context, batch *codec.Batch) error {
		for _, r := range batch.Results {
			fmt.Printf("%s: %s: %s", r.Label, r.Status, r.Result)
		}
		return nil
	})
	if _, err := c.Inbox(ctx, codec.InboxParams{WaitMS: 60_000}, show); err != nil {
		log.Fatal(err)
	}
	if err := car.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: say hello: completed: hello
}

// Jobs outlive the hub that started them. Its next run is given their results.
func ExampleSidecar_Detach() {
	ctx := context.Background()
	serve := func() (*sidecar.Sidecar, *client.Client) {
		car, err := sidecar.Start(ctx, sidecar.Config{Session: "restarting-hub"})
		if err != nil {
			log.Fatal(err)
		}
		c, err := car.Client(ctx)
		if err != nil {
			log.Fatal(err)
		}
		return car, c
	}

	car, c := serve()
	job, err := c.Start(ctx, codec.StartParams{Command: "sleep 0.2; exit 7", Description: "fail slowly", Background: true})
	if err != nil {
		log.Fatal(err)
	}
	c.Close()
	if err := car.Detach(); err != nil {
		log.Fatal(err)
	}

	car, c = serve()
	defer c.Close()
	ended, err := c.Wait(ctx, job.ID, time.Minute)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(ended.Result.Status, *ended.Result.ExitCode)
	if err := car.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: failed 7
}
