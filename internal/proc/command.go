package proc

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// baseVariables, with LC_*, are what a program needs to find its files, its
// language and the network. They are matched in any letter case.
var baseVariables = strings.Fields(`
	PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE TMPDIR TEMP TMP
	HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
	SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS
	APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE
	PROGRAMDATA PROGRAMFILES SYSTEMDRIVE SYSTEMROOT USERNAME USERPROFILE WINDIR`)

// Environ returns extra on top of this process's environment: all of it with
// inherit, else only the base variables.
func Environ(extra map[string]string, inherit bool) []string {
	env := []string{} // to os/exec, nil means "inherit everything"
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		if inherit || strings.HasPrefix(name, "LC_") || slices.Contains(baseVariables, strings.ToUpper(name)) {
			env = append(env, pair)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		env = append(env, name+"="+extra[name])
	}
	return env
}

func command(spec Spec) (*exec.Cmd, error) {
	if spec.Dir != "" {
		info, err := os.Stat(spec.Dir)
		if err == nil && !info.IsDir() {
			err = fmt.Errorf("%s is not a directory", spec.Dir)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use Dir: %w", err)
		}
	}
	path, err := lookPath(spec)
	if err != nil {
		return nil, err
	}
	return &exec.Cmd{Path: path, Args: append([]string{spec.Command}, spec.Args...), Env: spec.Env, Dir: spec.Dir}, nil
}

// lookPath finds the command as the child's own shell would: on its PATH, or
// from its directory. Like os/exec, it passes over relative PATH entries.
func lookPath(spec Spec) (string, error) {
	if filepath.IsAbs(spec.Command) {
		return exec.LookPath(spec.Command)
	}
	if filepath.Base(spec.Command) != spec.Command {
		path, err := filepath.Abs(filepath.Join(spec.Dir, spec.Command))
		if err != nil {
			return "", err
		}
		return exec.LookPath(path)
	}
	var dirs []string
	for _, pair := range spec.Env {
		name, value, _ := strings.Cut(pair, "=")
		if name == "PATH" || runtime.GOOS == "windows" && strings.EqualFold(name, "PATH") {
			dirs = filepath.SplitList(value)
		}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, spec.Command)); err == nil && filepath.IsAbs(dir) {
			return path, nil
		}
	}
	return "", &exec.Error{Name: spec.Command, Err: exec.ErrNotFound}
}

// BatchLine returns the cmd.exe command line that runs a .cmd or .bat script.
// Inside quotes cmd.exe still acts on a few characters, which cannot be escaped
// through a script that forwards %*, so an argument with one is refused.
func BatchLine(script string, args []string) (string, error) {
	words := append([]string{script}, args...)
	for i, word := range words {
		if strings.ContainsAny(word, "\"%!\r\n") {
			return "", errors.New(`the path and arguments of a .cmd or .bat script cannot hold ", %, ! or a line break`)
		}
		trailing := word[len(strings.TrimRight(word, `\`)):] // or they would escape the quote
		words[i] = `"` + word + trailing + `"`
	}
	return `cmd.exe /d /s /c "` + strings.Join(words, " ") + `"`, nil
}
