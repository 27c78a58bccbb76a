package clientmanager

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/mcp-suite/clientmanager/internal/mcpjson"
)

const maxConfigBytes = 16 << 20

// LoadConfig reads the server list in an editor's mcp.json file, for
// [Manager.Sync] or [Manager.RegisterMany]. It takes comments, trailing commas,
// ${VAR} references and the common spellings of each key; docs/configuration.md
// lists them. If anything is wrong it returns no entries, and an error that
// reports every bad one without quoting a secret.
func LoadConfig(path string) ([]ServerEntry, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	var servers []mcpjson.Member
	if err == nil {
		servers, err = readServerList(path)
	}
	if err != nil {
		return nil, fmt.Errorf("clientmanager: %s: %w", path, err)
	}

	var entries []ServerEntry
	var errs []error
	seen := map[string]bool{}
	for _, server := range servers {
		fields := mcpjson.NewFields(server.Value, mcpjson.NewExpander(dir))
		if fields.Bool("disabled", false) || !fields.Bool("enabled", true) {
			continue
		}
		entry := readEntry(server.Name, fields, dir)
		if seen[entry.Name] {
			fields.Problems = append(fields.Problems, errors.New("the name is used twice"))
		} else if len(fields.Problems) == 0 {
			if problem := entry.problem(); problem != nil {
				fields.Problems = append(fields.Problems, problem)
			}
		}
		for _, problem := range fields.Problems {
			errs = append(errs, fmt.Errorf("clientmanager: %s: server %q: %w: %w", path, entry.Name, ErrInvalidEntry, problem))
		}
		entries, seen[entry.Name] = append(entries, entry), true
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	return entries, nil
}

func readServerList(path string) ([]mcpjson.Member, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // without the path, which the caller adds
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxConfigBytes {
		return nil, errors.New("the file is larger than 16 MiB")
	}
	return mcpjson.Servers(data)
}

// readEntry reads only the keys of the entry's own transport, as editors do.
func readEntry(name string, f *mcpjson.Fields, dir string) ServerEntry {
	e := ServerEntry{Name: name, Transport: readTransport(f), Policy: Policy{
		ConnectTimeout:  f.Duration("connectTimeout"),
		CallTimeout:     f.Duration("callTimeout"),
		StopTimeout:     f.Duration("stopTimeout"),
		IdleTimeout:     f.Duration("idleTimeout"),
		MaxBackoff:      f.Duration("maxBackoff"),
		MaxInFlight:     f.Int("maxInFlight"),
		MaxMessageBytes: f.Int("maxMessageBytes"),
	}}
	if f.Has("envFile") {
		f.Fail("envFile", "is not supported; set the variables in the environment and use ${VAR}")
	}
	if e.Transport == "" || e.Transport == TransportStdio {
		e.Command = f.String("command")
	}
	if e.Transport != TransportStdio {
		e.URL = readAlias(f, f.String, "url", "serverUrl", "httpUrl")
	}
	if e.Transport == "" {
		e.Transport = e.transport()
		if u, err := parseURL(e.URL); err == nil && e.Command == "" && strings.HasSuffix(strings.TrimSuffix(u.Path, "/"), "/sse") {
			e.Transport = TransportSSE
		}
	}
	switch e.Transport {
	case TransportStdio:
		e.Args, e.Env, e.InheritEnv = f.List("args"), f.Map("env"), f.Bool("inheritEnv", false)
		if e.Dir = f.String("cwd"); e.Dir != "" && !filepath.IsAbs(e.Dir) {
			e.Dir = filepath.Join(dir, e.Dir)
		}
	case TransportHTTP, TransportSSE:
		e.Headers = f.Map("headers")
	default:
		if len(f.Problems) == 0 {
			f.Fail("command or url", "one of them must be set")
		}
	}
	return e
}

func readTransport(f *mcpjson.Fields) Transport {
	return readAlias(f, func(key string) Transport {
		switch name := f.String(key); strings.ToLower(name) {
		case "":
		case "stdio":
			return TransportStdio
		case "sse":
			return TransportSSE
		case "http", "streamable-http", "streamablehttp", "streamable_http":
			return TransportHTTP
		default:
			f.Fail(key, fmt.Sprintf("%q is not stdio, http or sse", name))
		}
		return ""
	}, "type", "transport", "transportType")
}

// readAlias returns the one value of several keys that mean the same.
func readAlias[T ~string](f *mcpjson.Fields, read func(key string) T, keys ...string) (found T) {
	var foundAt string
	for _, key := range keys {
		switch value := read(key); {
		case found == "":
			found, foundAt = value, key
		case value != "" && value != found:
			f.Fail(key, "contradicts "+foundAt)
		}
	}
	return found
}
