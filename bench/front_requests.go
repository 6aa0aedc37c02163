package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/subjects"
)

// This file has the two interfaces whose users make each request themselves: the command line and raw NATS.

// decode performs an operation whose reply is JSON.
func (call caller) decode(ctx context.Context, op string, params arguments, into any) (string, error) {
	said, err := call(ctx, op, params)
	if err != nil {
		return "", err
	}
	return said, json.Unmarshal([]byte(said), into)
}

// runGroup is the operation group.
func (call caller) runGroup(ctx context.Context, params arguments) (string, error) {
	all, err := call(ctx, "group_start", params)
	for reply := (codec.GroupWaitReply{}); err == nil && (reply.More || !reply.Done); {
		var said string
		said, err = call.decode(ctx, "group_wait", arguments{"name": params["name"]}, &reply)
		all += said
	}
	return all, err
}

// work is the operation work. finish ends the tasks of one take.
func (call caller) work(ctx context.Context, params arguments, finish func([]arguments) error) error {
	for left := params["count"].(int); left > 0; {
		var taken codec.WorkTakeReply
		if _, err := call.decode(ctx, "work_take", arguments{"pool": params["pool"], "max": taskConcurrency, "wait_ms": 30_000}, &taken); err != nil {
			return err
		}
		var finished []arguments
		for _, task := range taken.Tasks {
			data, err := answerTask(task.Input)
			if err != nil {
				return err
			}
			finished = append(finished, arguments{"job_id": task.JobID, "data": data})
		}
		if err := finish(finished); err != nil {
			return err
		}
		left -= len(finished)
	}
	return nil
}

func openCLI(_ context.Context, f *front) (call caller, _ error) {
	return func(ctx context.Context, op string, params arguments) (string, error) {
		switch op {
		case "group":
			return call.runGroup(ctx, params)
		case "work":
			return "", call.work(ctx, params, func(tasks []arguments) (err error) {
				for _, task := range tasks {
					_, failure := f.rig.jobcar("work", "finish", task["job_id"].(string), "--data", string(marshal.JSON.Encode(task["data"])))
					err = cmp.Or(err, failure)
				}
				return err
			})
		}
		args, stdin := commandLine(op, params)
		cmd := f.rig.command(args...)
		cmd.Stdin = stdin
		said, err := cmd.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s: %w: %s", op, err, said)
		}
		return string(said), nil
	}, nil
}

// commandLine returns the command for an operation. A parameter that names a file is given on stdin.
func commandLine(op string, params arguments) (args []string, stdin *bytes.Buffer) {
	args = strings.Split(op, "_")
	stdin = new(bytes.Buffer)
	for name, value := range params {
		var texts []string
		switch value := value.(type) {
		case []string:
			texts = value
		case map[string]string:
			for key, text := range value {
				texts = append(texts, key+"="+text)
			}
		case []arguments:
			for _, job := range value {
				stdin.Write(append(marshal.JSON.Encode(job), '\n'))
			}
			texts = []string{"-"}
		case arguments:
			texts = []string{string(marshal.JSON.Encode(value))}
		default:
			texts = []string{fmt.Sprint(value)}
		}
		if name == "schema" {
			stdin.WriteString(texts[0])
			texts = []string{"-"}
		}
		for _, text := range texts {
			args = append(args, "--"+name+"="+text)
		}
	}
	return args, stdin
}

func openRaw(_ context.Context, f *front) (call caller, _ error) {
	conn, err := f.rig.dial()
	return func(ctx context.Context, op string, params arguments) (string, error) {
		switch {
		case op == "group":
			return call.runGroup(ctx, params)
		case op == "work":
			return "", call.work(ctx, params, func(tasks []arguments) error {
				_, err := call(ctx, "work_finish", arguments{"tasks": tasks})
				return err
			})
		case op == "fetch":
			return "", call.download(ctx, params["job_id"].(string), params["to"].(string))
		case params["file"] != nil:
			key, err := call.uploadFolder(ctx, params["file"].([]string)[0])
			if err != nil {
				return "", err
			}
			delete(params, "file")
			params["attached"] = arguments{"files": arguments{"upload": key}}
		}
		reply, err := conn.RequestWithContext(ctx, subjects.Request(f.rig.session, f.rig.session, op), marshal.JSON.Encode(params))
		if err != nil {
			return "", err
		}
		if reply.Header.Get("Nats-Service-Error-Code") != "" {
			return "", fmt.Errorf("%s: %s", op, reply.Data)
		}
		var offer codec.AckParams
		if op == "wait" || op == "inbox" || op == "group_wait" {
			err = json.Unmarshal(reply.Data, &offer)
		}
		if offer.DeliveryID != "" {
			_, err = call(ctx, "ack", arguments{"delivery_id": offer.DeliveryID})
		}
		return string(reply.Data), err
	}, err
}

// uploadFolder sends a folder's content as a tar archive, and returns its key.
func (call caller) uploadFolder(ctx context.Context, path string) (string, error) {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	if err := cmp.Or(writer.AddFS(os.DirFS(path)), writer.Close()); err != nil {
		return "", err
	}
	key := newName()
	offset := 0
	for piece := range slices.Chunk(archive.Bytes(), 256<<10) {
		if _, err := call(ctx, "upload", arguments{"upload": key, "size": archive.Len(), "offset": offset, "data": piece}); err != nil {
			return "", err
		}
		offset += len(piece)
	}
	return key, nil
}

// download writes the files of a job's result to a new folder. Each must fit in one reply.
func (call caller) download(ctx context.Context, jobID, to string) error {
	var result codec.Result
	_, err := call.decode(ctx, "result", arguments{"job_id": jobID}, &result)
	if err := cmp.Or(err, os.Mkdir(to, 0o755)); err != nil {
		return err
	}
	for _, file := range result.Files {
		var text codec.Text
		_, err := call.decode(ctx, "read", arguments{"uri": "artifact://" + jobID + "/" + file.Name}, &text)
		if err := cmp.Or(err, os.WriteFile(filepath.Join(to, file.Name), append(text.Data, text.Content...), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
