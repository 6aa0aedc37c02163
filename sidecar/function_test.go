package sidecar_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/sidecar"
	"github.com/jobcar/jobcar/sidecar/client"
)

// A subagent can be a function. Its answer is checked and delivered like any other.
func ExampleSidecar_Go() {
	ctx := context.Background()
	car, err := sidecar.Start(ctx, sidecar.Config{Session: "counting-hub"})
	if err != nil {
		log.Fatal(err)
	}
	c, err := car.Client(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	params := codec.StartParams{Description: "count the words", AgentID: "counter", StdinFile: "one two three", Schema: `{"required":["words"]}`}
	if _, err := car.Go(ctx, params, func(_ context.Context, task *sidecar.Task) error {
		text, err := io.ReadAll(task.Stdin)
		return errors.Join(err, task.SetResult(map[string]int{"words": len(strings.Fields(string(text)))}))
	}); err != nil {
		log.Fatal(err)
	}
	news, err := c.HubWait(ctx, codec.HubWaitParams{IDs: []string{"counter"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(news.Results[0].Structured.Status, news.Results[0].Structured.Data)
	if err := car.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: valid {"words":3}
}

func serve(t *testing.T, session string) (*sidecar.Sidecar, *client.Client) {
	t.Helper()
	car, err := sidecar.Start(t.Context(), sidecar.Config{Session: session, Settings: sidecar.Settings{StopGrace: 100 * time.Millisecond}})
	check(t, err)
	c, err := car.Client(t.Context())
	check(t, err)
	t.Cleanup(func() {
		c.Close()
		check(t, car.Shutdown(context.Background()))
	})
	return car, c
}

func untilStopped(ctx context.Context, _ *sidecar.Task) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestHowFunctionsEnd(t *testing.T) {
	car, c := serve(t, "functions")
	for want, f := range map[string]sidecar.Func{
		"completed exited 0 hello": func(_ context.Context, task *sidecar.Task) error {
			_, err := io.WriteString(task.Output, "hello")
			return err
		},
		"failed exited 1 no good":     func(context.Context, *sidecar.Task) error { return errors.New("no good") },
		"failed exited 2 panic: oops": func(context.Context, *sidecar.Task) error { panic("oops") },
		"failed timeout 0 context":    untilStopped,
		"failed timeout 0 ":           func(context.Context, *sidecar.Task) error { <-t.Context().Done(); return nil },
	} {
		p := codec.StartParams{Description: want}
		if strings.Contains(want, "timeout") {
			p.MaxDurationMS = 20
		}
		job, err := car.Go(t.Context(), p, f)
		check(t, err)
		ended, err := c.Wait(t.Context(), job.ID, time.Minute)
		check(t, err)
		if r := ended.Result; !strings.HasPrefix(fmt.Sprintf("%s %s %d %s", r.Status, r.Cause, codec.OrZero(r.ExitCode), r.Result), want) {
			t.Errorf("want %s, got %+v", want, r)
		}
	}
}

func TestFunctionHasASessionOfItsOwn(t *testing.T) {
	car, c := serve(t, "nesting-"+codec.RandomToken())
	nested := make(chan error, 1)
	_, err := car.Go(t.Context(), codec.StartParams{Description: "nest", AgentID: "top"}, func(ctx context.Context, task *sidecar.Task) error {
		own, err := task.Client(ctx)
		if err != nil {
			return err
		}
		defer own.Close()
		_, err = task.Go(ctx, codec.StartParams{Description: "nested"}, func(ctx context.Context, task *sidecar.Task) error {
			nested <- untilStopped(ctx, task)
			return nil
		})
		_, unsent := own.Send(ctx, codec.HubSendParams{To: task.Parent, Message: "ready", Await: true})
		return errors.Join(err, unsent)
	})
	check(t, err)
	news, err := c.HubWait(t.Context(), codec.HubWaitParams{})
	check(t, err)
	if len(news.Messages) != 1 || len(news.Jobs) != 1 {
		t.Fatalf("got %+v", news)
	}
	cancelled, err := c.Cancel(t.Context(), "top")
	check(t, err)
	if len(cancelled.Results) != 1 || cancelled.Results[0].Status != codec.Cancelled || len(nested) != 1 {
		t.Errorf("got %+v; the nested job has ended: %v", cancelled, len(nested) == 1)
	}
}

const doomedVariable = "BE_THE_DOOMED_HUB"

// doomedHub is this test binary as a hub that waits to be killed.
func doomedHub() {
	ctx := context.Background()
	car, err := sidecar.Start(ctx, sidecar.Config{Session: "doomed"})
	if err == nil {
		_, err = car.Go(ctx, codec.StartParams{Description: "never ends"}, func(ctx context.Context, task *sidecar.Task) error {
			_, _ = io.WriteString(task.Output, "so far")
			fmt.Println(task.ID)
			return untilStopped(ctx, task)
		})
	}
	log.Fatal(errors.Join(err, car.Wait()))
}

func TestFunctionIsLostWithItsProcess(t *testing.T) {
	hub := exec.Command(os.Args[0])
	hub.Env = append(hub.Environ(), doomedVariable+"=1")
	hub.Stderr = os.Stderr
	stdout, err := hub.StdoutPipe()
	check(t, errors.Join(err, hub.Start()))
	id, err := bufio.NewReader(stdout).ReadString('\n')
	check(t, errors.Join(err, hub.Process.Kill()))
	_ = hub.Wait()

	_, c := serve(t, "doomed")
	ended, err := c.Wait(t.Context(), strings.TrimSpace(id), time.Minute)
	check(t, err)
	if !ended.Consumed || ended.Result.Cause != codec.Lost || ended.Result.Result != "so far" {
		t.Errorf("got %+v", ended.Result)
	}
}
