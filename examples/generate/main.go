// Generate writes Go types and Bind lines for all the tools of one server.
//
//	generate mcp.json SERVER PACKAGE FILE
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/format"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/atombender/go-jsonschema/pkg/generator"
	"github.com/atombender/go-jsonschema/pkg/schemas"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: generate mcp.json SERVER PACKAGE FILE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func run(config, server, pkg, file string) error {
	m := clientmanager.New(nil)
	defer m.Close()
	entries, err := clientmanager.LoadConfig(config)
	if err = errors.Join(err, m.Sync(entries...)); err != nil {
		return err
	}
	tools, err := m.ListTools(context.Background(), server)
	if err != nil {
		return err
	}
	source, err := generate(server, pkg, tools)
	if err != nil {
		return err
	}
	return os.WriteFile(file, source, 0o666)
}

func generate(server, pkg string, tools []*mcp.Tool) ([]byte, error) {
	types, err := generator.New(generator.Config{
		DefaultPackageName: pkg, DefaultOutputName: pkg, OnlyModels: true, Tags: []string{"json"},
		StructNameFromTitle: true, Warner: func(warning string) { log.Print(warning) },
	})
	if err != nil {
		return nil, err
	}
	var fields, binds strings.Builder
	taken := map[string]bool{}
	slices.SortFunc(tools, func(a, b *mcp.Tool) int { return strings.Compare(a.Name, b.Name) })
	for _, tool := range tools {
		name := goName(tool.Name)
		for n := 2; taken[name]; n++ {
			name = fmt.Sprint(goName(tool.Name), n)
		}
		taken[name] = true
		in, inErr := addType(types, name+"In", tool.InputSchema, "struct{}")
		out, outErr := addType(types, name+"Out", tool.OutputSchema, "string")
		if err := errors.Join(inErr, outErr); err != nil {
			return nil, fmt.Errorf("tool %q: %w", tool.Name, err)
		}
		fmt.Fprintf(&fields, "%s func(context.Context, %s) (%s, error)\n", name, in, out)
		fmt.Fprintf(&binds, "%s: clientmanager.Bind[%s, %s](m, %q, %q),\n", name, in, out, server, tool.Name)
	}
	sources, err := types.Sources()
	if err != nil {
		return nil, err
	}
	_, declarations, _ := bytes.Cut(sources[pkg], []byte("\npackage "+pkg))
	return format.Source(fmt.Appendf(nil, layout, server, pkg, declarations, &fields, &binds))
}

const layout = `// Code generated from the schemas of the MCP server %q. DO NOT EDIT.

package %s

import (
	"context"

	"github.com/mcp-suite/clientmanager"
)
%s
// Tools holds a function for each of the server's tools.
type Tools struct {
%s}

// Bind returns the server's tools. It connects to nothing.
func Bind(m *clientmanager.Manager) Tools {
	return Tools{
%s}
}
`

// addType declares a type for a schema, and returns its name. If there is no schema, or
// it allows no field, it returns ifEmpty.
func addType(types *generator.Generator, name string, schema any, ifEmpty string) (string, error) {
	root, _ := schema.(map[string]any)
	if properties, _ := root["properties"].(map[string]any); len(properties) == 0 && root["$ref"] == nil {
		if others := root["additionalProperties"]; others != nil && others != false {
			return "map[string]any", nil
		}
		return ifEmpty, nil
	}
	simplify(root, name)
	root["title"] = name
	data, _ := json.Marshal(root) // it came from JSON
	parsed, err := schemas.FromJSONReader(bytes.NewReader(data))
	if err != nil {
		return "", err
	}
	return name, types.AddFile(name, parsed)
}

// simplify changes a schema in place, so that its Go type can send and take whatever the
// tool does. With a default, a field could never be sent as zero. With a format, a time
// without a zone would not decode. And two tools may mean different things by one name in $defs.
func simplify(value any, prefix string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			simplify(item, prefix)
		}
	case map[string]any:
		for _, keyword := range []string{"default", "format", "title", "$id"} {
			if _, isProperty := value[keyword].(map[string]any); !isProperty {
				delete(value, keyword)
			}
		}
		for _, keyword := range []string{"$defs", "definitions"} {
			if ref, ok := value["$ref"].(string); ok {
				value["$ref"] = strings.Replace(ref, "#/"+keyword+"/", "#/"+keyword+"/"+prefix, 1)
			}
			if shared, ok := value[keyword].(map[string]any); ok && value["properties"] != nil {
				own := map[string]any{}
				for name, definition := range shared {
					own[prefix+name] = definition
				}
				value[keyword] = own
			}
		}
		for _, member := range value {
			simplify(member, prefix)
		}
	}
}

var word = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9]*`)

// goName turns get-sprint into GetSprint.
func goName(tool string) (name string) {
	for _, w := range word.FindAllString(tool, -1) {
		name += strings.ToUpper(w[:1]) + w[1:]
	}
	if name == "" {
		return "Tool"
	}
	return name
}
