package clientmanager

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/httpx"
)

// Transport names a way to reach a server.
type Transport string

// The transports.
const (
	TransportStdio    Transport = "stdio"     // a child process
	TransportHTTP     Transport = "http"      // streamable HTTP
	TransportInMemory Transport = "in-memory" // a server in this process
	TransportSSE      Transport = "sse"       // the HTTP+SSE transport of 2024-11-05
)

// A ServerEntry says how to reach one server. Set exactly one of Command, URL,
// Server and Dial, or none with TransportInMemory.
//
// One entry is one identity: all callers share its session.
type ServerEntry struct {
	Name string
	// Transport may be left empty, except for TransportSSE.
	Transport Transport

	// Command is run without a shell, and looked up on the child's PATH.
	Command string
	Args    []string
	// Env goes on top of a safe base: PATH, HOME, and the locale, temp, proxy
	// and CA variables.
	Env map[string]string
	// InheritEnv makes the whole parent environment the base instead.
	InheritEnv bool
	Dir        string

	URL string
	// Headers are sent to the URL's origin only.
	Headers map[string]string
	// HTTPClient is never modified. If it has no Transport, the manager's is used.
	HTTPClient *http.Client
	OAuth      auth.OAuthHandler

	// Server is served in this process, and connected on demand.
	Server *mcp.Server
	// Dial returns any other transport. It is called for each connection, with
	// a context that lasts as long as that connection.
	Dial func(context.Context) (mcp.Transport, error)

	// ProtocolVersion is the version to ask for first. The default is
	// 2025-11-25, with 2026-07-28 for a server that refuses it.
	ProtocolVersion string
	// ClientOptions holds the elicitation and notification handlers for this server.
	ClientOptions *mcp.ClientOptions
	// Policy's non-zero fields win over those of [Options.Policy].
	Policy Policy
}

// Format prints the entry, under any verb, without what may be secret: the
// arguments, the values of Env and Headers, and the URL's password and query.
func (e ServerEntry) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, e.LogValue()) }

// LogValue logs the entry without what [ServerEntry.Format] leaves out.
func (e ServerEntry) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("name", e.Name)}
	add := func(key, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(key, value))
		}
	}
	add("transport", string(e.transport()))
	add("command", e.Command)
	add("env", strings.Join(slices.Sorted(maps.Keys(e.Env)), ","))
	if u, err := parseURL(e.URL); err == nil {
		add("url", httpx.Redact(u))
	}
	add("headers", strings.Join(slices.Sorted(maps.Keys(e.Headers)), ","))
	return slog.GroupValue(attrs...)
}

// transport is the stated or implied transport. An entry with Dial has none.
func (e ServerEntry) transport() Transport {
	switch {
	case e.Transport != "":
		return e.Transport
	case e.Command != "":
		return TransportStdio
	case e.URL != "":
		return TransportHTTP
	case e.Server != nil:
		return TransportInMemory
	}
	return ""
}

// clone returns a copy that shares no slice or map with e, and in which empty
// ones are nil.
func (e ServerEntry) clone() ServerEntry {
	cloneMap := func(m map[string]string) map[string]string {
		if len(m) == 0 {
			return nil
		}
		return maps.Clone(m)
	}
	e.Transport = e.transport()
	e.Args = append([]string(nil), e.Args...)
	e.Env, e.Headers = cloneMap(e.Env), cloneMap(e.Headers)
	return e
}

// equal compares clones. Pointers compare by identity, and functions never match.
func (e ServerEntry) equal(o ServerEntry) bool {
	if e.HTTPClient != o.HTTPClient || e.Server != o.Server || e.ClientOptions != o.ClientOptions {
		return false
	}
	if e.OAuth != nil && reflect.ValueOf(e.OAuth).Comparable() && e.OAuth != o.OAuth {
		return false
	}
	return reflect.DeepEqual(e, o)
}
