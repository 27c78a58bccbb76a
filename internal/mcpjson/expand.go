package mcpjson

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const maxNesting = 8 // of references inside defaults

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_()]*$`)

// An Expander replaces ${...} references. What it puts in is not looked at again.
type Expander struct{ workspace string }

// NewExpander returns the Expander for a file in dir.
func NewExpander(dir string) Expander {
	if base := filepath.Base(dir); base == ".vscode" || base == ".cursor" {
		dir = filepath.Dir(dir)
	}
	return Expander{workspace: dir}
}

// Expand returns text with its references replaced. Any other $ is text.
func (e Expander) Expand(text string) (string, error) { return e.expand(text, 0) }

func (e Expander) expand(text string, nesting int) (string, error) {
	if nesting > maxNesting {
		return "", errors.New("defaults are nested too deeply")
	}
	var out strings.Builder
	for {
		before, rest, _ := strings.Cut(text, "${")
		end := closingBrace(rest)
		if end < 0 {
			return out.String() + text, nil
		}
		value, err := e.resolve(rest[:end], nesting)
		if err != nil {
			return "", err
		}
		out.WriteString(before + value)
		text = rest[end+1:]
	}
}

func closingBrace(text string) int {
	open := 1
	for i := range len(text) {
		switch text[i] {
		case '{':
			open++
		case '}':
			if open--; open == 0 {
				return i
			}
		}
	}
	return -1
}

func (e Expander) resolve(reference string, nesting int) (string, error) {
	switch reference {
	case "userHome":
		return os.UserHomeDir()
	case "workspaceFolder":
		return e.workspace, nil
	case "workspaceFolderBasename":
		return filepath.Base(e.workspace), nil
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	if id, ok := strings.CutPrefix(reference, "input:"); ok {
		return "", fmt.Errorf("${input:%s} needs an editor to ask for it; use an environment variable", id)
	}
	name, fallback, hasFallback := strings.Cut(reference, ":-")
	if name = strings.TrimPrefix(name, "env:"); !variableName.MatchString(name) {
		return "", errors.New("a ${...} is none of ${VAR}, ${env:VAR}, ${VAR:-default}, ${userHome} and ${workspaceFolder}")
	}
	value, isSet := os.LookupEnv(name)
	switch {
	case value == "" && hasFallback:
		return e.expand(fallback, nesting+1)
	case !isSet:
		return "", fmt.Errorf("the variable %s is not set, and has no default", name)
	}
	return value, nil
}
