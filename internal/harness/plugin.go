package harness

import (
	"embed"
	"path/filepath"

	"github.com/jobcar/jobcar/internal/harness/install"
)

//go:embed adapters/*.ts adapters/jobcar/*.ts
var adapters embed.FS

// pluginFile is the file at path that holds one of the sources under adapters/.
func pluginFile(path, harness, source string) install.File {
	return install.Plugin(path, harness, adapterSource(source))
}

func adapterSource(name string) []byte {
	text, err := adapters.ReadFile("adapters/" + name)
	if err != nil {
		panic(err) // the sources are compiled in
	}
	return text
}

// pluginFiles returns the files of a plugin in dir: its main source as jobcar.ts, and
// under jobcar/ the modules that every plugin imports, and those that only it does.
func pluginFiles(dir, harness, main string, modules ...string) []install.File {
	var files []install.File
	// bridge.ts comes first, because it records the command.
	for _, name := range append([]string{"bridge.ts", "shell.ts"}, modules...) {
		files = append(files, pluginFile(filepath.Join(dir, "jobcar", name), harness, "jobcar/"+name))
	}
	return append(files, pluginFile(filepath.Join(dir, "jobcar.ts"), harness, main))
}
