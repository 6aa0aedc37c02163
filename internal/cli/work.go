package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobcar/jobcar/codec"
	"github.com/jobcar/jobcar/internal/marshal"
	"github.com/jobcar/jobcar/internal/screen"
	"github.com/jobcar/jobcar/sidecar/client"
)

// workCommands are those of a worker.
type workCommands struct{ deps }

func (w workCommands) group() *cobra.Command {
	return group("work", "Take tasks from a pool, and do them in your own process",
		call(w.deps, codec.OpWorkTake, "jobcar work take --pool resize --max 8 --wait 1m", tasksText),
		call(w.deps, codec.OpWorkBeat, "jobcar work beat "+exampleID+" --output $'half done\\n'", beatText),
		command("finish", codec.OpWorkFinish.Summary,
			"jobcar work finish "+exampleID+" --data '{\"width\":640}' --file small.png\n"+
				"jobcar work finish "+exampleID+" --error 'not an image'\n"+
				"jobcar work finish --tasks finished.jsonl", w.finish),
		command("read", codec.OpWorkRead.Summary, "jobcar work read "+exampleID+" photo.png >photo.png", w.read),
	)
}

type finishFlags struct {
	IDs      []string      `json:"ids" rest:"true" help:"a task to end (repeatable)"`
	Data     codec.RawJSON `json:"data" help:"its structured output, as JSON"`
	DataFile codec.RawJSON `json:"data_file" file:"true" help:"the same, from a file"`
	Error    *string       `json:"error" help:"why it failed"`
	Output   string        `json:"output" help:"text to add to its output, as it is"`
	File     []string      `json:"file" help:"a file or folder to return with its result (repeatable)"`
	Attempt  int           `json:"attempt" help:"refuse the finish unless this attempt is the present one"`
	Tasks    string        `json:"tasks" file:"true" help:"more tasks to end: a JSON line for each, with job_id and data or error"`
}

// check refuses flags that would otherwise be ignored.
func (f *finishFlags) check() error {
	switch {
	case f.Data != "" && f.DataFile != "":
		return codec.InvalidArgument.Errorf("give data or data_file, not both")
	case slices.Contains(f.File, ""):
		return codec.InvalidArgument.Errorf("file must not be an empty path; write . for the current directory")
	case len(f.IDs) == 0 && (f.Data != "" || f.DataFile != "" || f.Error != nil || f.Output != "" || f.Attempt != 0 || len(f.File) > 0):
		return codec.InvalidArgument.Errorf("data, error, output, attempt and file need a task's id; each line of tasks has its own")
	}
	return nil
}

// finishes returns those that the flags and the lines of Tasks describe.
func (f *finishFlags) finishes() (all []codec.Finish, err error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	data := cmp.Or(f.Data, codec.RawJSON(marshal.DecodeText([]byte(f.DataFile))))
	for _, id := range f.IDs {
		finish := codec.Finish{JobID: id, Attempt: f.Attempt, Data: data, Error: f.Error, Output: f.Output}
		if err := finish.Check(); err != nil {
			return nil, err
		}
		all = append(all, finish)
	}
	for i, line := range strings.Split(string(marshal.DecodeText([]byte(f.Tasks))), "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		var finish codec.Finish
		decoder := json.NewDecoder(strings.NewReader(line))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&finish); err != nil {
			return nil, codec.InvalidArgument.Errorf("tasks, line %d: %v", i+1, err)
		}
		all = append(all, finish)
	}
	if len(all) == 0 {
		return nil, codec.InvalidArgument.Errorf("give a task's id, or tasks")
	}
	return all, nil
}

func (w workCommands) finish(ctx context.Context, f *finishFlags) error {
	finishes, err := f.finishes()
	if err != nil {
		return err
	}
	return w.conn.withClient(ctx, access{}, func(c *client.Client) error {
		for _, id := range f.IDs {
			for _, file := range f.File {
				if err := returnFiles(ctx, c, codec.WorkWriteParams{JobID: id, Attempt: f.Attempt}, file); err != nil {
					return err
				}
			}
		}
		reply, err := c.Finish(ctx, finishes...)
		if err != nil {
			return err
		}
		if len(finishes) == 1 && len(reply.Refused) == 1 {
			return &codec.Error{Code: reply.Refused[0].Code, Message: reply.Refused[0].Message}
		}
		if err := show(w.out, reply, finishText); err != nil || len(reply.Refused) == 0 {
			return err
		}
		return exitStatus(1)
	})
}

// returnFiles sends a file, or the regular files of a folder, under its base name.
func returnFiles(ctx context.Context, c *client.Client, p codec.WorkWriteParams, root string) error {
	root, err := filepath.Abs(root)
	if err != nil {
		return err
	}
	stat, err := os.Stat(root)
	if err != nil {
		return codec.InvalidArgument.Errorf("file: %v", err)
	}
	if !stat.IsDir() && !stat.Mode().IsRegular() {
		return codec.InvalidArgument.Errorf("file %q is neither a regular file nor a folder", root)
	}
	parent := os.DirFS(filepath.Dir(root))
	return fs.WalkDir(parent, path.Base(root), func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		file, err := parent.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		p.Name = name
		p.Executable = info.Mode()&0o100 != 0
		return c.WriteTaskFile(ctx, p, file)
	})
}

func (w workCommands) read(ctx context.Context, p *codec.WorkReadParams) error {
	return w.conn.withClient(ctx, access{}, func(c *client.Client) error {
		if !w.out.terminal {
			return c.ReadTaskFile(ctx, p.JobID, p.Name, os.Stdout)
		}
		var text strings.Builder
		return cmp.Or(c.ReadTaskFile(ctx, p.JobID, p.Name, &text), printText(text.String()))
	})
}

func tasksText(r *codec.WorkTakeReply) string {
	if len(r.Tasks) == 0 {
		return "No task is waiting."
	}
	var lines []string
	for _, task := range r.Tasks {
		lines = append(lines, fmt.Sprintf("%s  attempt %d  %s", task.JobID, task.Attempt, screen.Line(string(task.Input))))
		if task.InputsDir != "" {
			lines = append(lines, "  its files are in "+task.InputsDir)
		}
	}
	return strings.Join(lines, "\n")
}

func beatText(r *codec.WorkBeatReply) string {
	if len(r.Stop) == 0 {
		return "Renewed."
	}
	return "Stop working on " + strings.Join(r.Stop, ", ")
}

func finishText(r *codec.WorkFinishReply) string {
	var lines []string
	for _, id := range r.Finished {
		lines = append(lines, id+" is finished")
	}
	for _, refused := range r.Refused {
		lines = append(lines, refused.JobID+" is refused: "+refused.Message)
	}
	return strings.Join(lines, "\n")
}
