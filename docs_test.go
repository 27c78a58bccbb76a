package clientmanager_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readAll(t *testing.T, patterns ...string) map[string]string {
	texts := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			texts[path] = string(data)
		}
	}
	return texts
}

func TestSnippetsComeFromCodeThatCompiles(t *testing.T) {
	fold := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	var code string
	for _, source := range readAll(t, "example_test.go", "examples/*/*.go", "examples/*/*/*.go") {
		code += fold(source)
	}
	snippets := 0
	for page, text := range readAll(t, "README.md", "docs/*.md") {
		for _, snippet := range regexp.MustCompile("(?s)```go(.*?)```").FindAllStringSubmatch(text, -1) {
			snippets++
			assert.True(t, strings.Contains(code, fold(snippet[1])), "%s has a snippet that is in no example:%s", page, snippet[1])
		}
	}
	assert.Positive(t, snippets)
}
