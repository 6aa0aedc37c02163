package release

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"path"
	"strings"

	"github.com/jobcar/jobcar/internal/harness/install"
)

//go:embed files/launcher.cjs
var npmLauncher []byte

// registryName is jobcar's name in the MCP registry, which checks that the npm package gives the same.
const registryName = "io.github." + owner + "/" + name

// npmPackages returns, by file name, a package for each platform, and the one that users
// ask for. That depends on all the others, and npm takes only the one that fits.
func (r Release) npmPackages() map[string]archive {
	packages := map[string]archive{}
	add := func(packageName string, manifest object, files archive) {
		manifest["name"] = packageName
		manifest["version"] = r.Version
		manifest["license"] = license
		manifest["repository"] = object{"type": "git", "url": "git+" + repository + ".git"}
		files["package/package.json"] = jsonFile(manifest)
		files["package/LICENSE"] = file{content: r.License}
		packages[packageName+"-"+r.Version+".tgz"] = files
	}
	platforms := object{}
	for _, p := range r.Programs {
		cpu := strings.Replace(p.Arch, "amd64", "x64", 1)
		packageName := name + "-" + p.OS + "-" + cpu
		platforms[packageName] = r.Version
		// The digest tells two builds of one version apart.
		digest := sha256.Sum256(p.Content)
		add(packageName, object{
			"description": fmt.Sprintf("The %s program for %s on %s", name, p.OS, cpu),
			"os":          []string{p.OS},
			"cpu":         []string{cpu},
			"keptAt":      path.Join(install.KeptDir, fmt.Sprintf("%s-%x", r.Version, digest[:6]), name),
		}, archive{"package/" + name: {p.Content, true}})
	}
	add(name, object{
		"description":          description,
		"mcpName":              registryName,
		"bin":                  object{name: "launcher.cjs"},
		"engines":              object{"node": ">=20"},
		"optionalDependencies": platforms,
	}, archive{"package/launcher.cjs": {npmLauncher, true}, "package/README.md": {content: r.Readme}})
	return packages
}

// registryEntry returns server.json, which tells an MCP client to run `npx jobcar mcp`.
func (r Release) registryEntry() file {
	return jsonFile(object{
		"$schema":     "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json",
		"name":        registryName,
		"description": description, // at most 100 characters
		"version":     r.Version,
		"repository":  object{"url": repository, "source": "github"},
		"packages": []object{{
			"registryType":     "npm",
			"identifier":       name,
			"version":          r.Version,
			"runtimeHint":      "npx",
			"transport":        object{"type": "stdio"},
			"packageArguments": []object{{"type": "positional", "value": "mcp"}},
		}},
	})
}
