package release

import (
	_ "embed"
	"path"

	"github.com/jobcar/jobcar/internal/harness"
)

//go:embed files/launcher.sh
var pluginLauncher []byte

// marketplace returns a directory that Claude Code can add as a marketplace. Its one
// plugin holds every platform's program, so it needs neither Node nor a download.
func (r Release) marketplace() archive {
	const (
		root    = name + "-claude-plugin/"
		plugin  = root + "plugin/"
		program = "bin/" + name // Claude Code puts a plugin's bin on its Bash tool's PATH
	)
	authors := object{"name": "The jobcar authors"}
	files := archive{
		root + ".claude-plugin/marketplace.json": jsonFile(object{
			"name":     name,
			"owner":    authors,
			"metadata": object{"description": description},
			"plugins":  []object{{"name": name, "source": "./plugin", "description": description}},
		}),
		plugin + ".claude-plugin/plugin.json": jsonFile(object{
			"name": name, "version": r.Version, "description": description, "author": authors, "repository": repository, "license": license,
		}),
		plugin + "README.md": {content: r.Readme},
		plugin + "LICENSE":   {content: r.License},
		plugin + program:     {pluginLauncher, true},
	}
	for name, content := range harness.ClaudePluginFiles(program) {
		files[plugin+name] = file{content: content}
	}
	for _, p := range r.Programs {
		files[path.Join(plugin, "libexec", p.OS+"_"+p.Arch, name)] = file{p.Content, true}
	}
	return files
}
