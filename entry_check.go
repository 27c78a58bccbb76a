package clientmanager

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// problem returns what is wrong with the entry, or nil. It names the field, and
// quotes no secret.
func (e ServerEntry) problem() error {
	for _, check := range []func() error{e.checkName, e.checkTransport, e.checkCommand, e.checkHTTP, e.checkProtocol} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func invalidEntry(server string, cause error) error {
	return &Error{Server: server, Err: fmt.Errorf("%w: %w", ErrInvalidEntry, cause)}
}

func (e ServerEntry) checkName() error {
	if strings.TrimSpace(e.Name) == "" || strings.ContainsFunc(e.Name, unicode.IsControl) {
		return errors.New("field Name must be set, and hold no control character")
	}
	return nil
}

func (e ServerEntry) checkTransport() error {
	transport := e.transport()
	isStdio, isHTTP := transport == TransportStdio, transport == TransportHTTP || transport == TransportSSE
	if !isStdio && !isHTTP && transport != TransportInMemory && transport != "" {
		return fmt.Errorf("field Transport is %q, not stdio, http, sse or in-memory", transport)
	}
	switch {
	case transport == "" && e.Dial == nil:
		return errors.New("set one of Command, URL, Server and Dial")
	case isStdio && strings.TrimSpace(e.Command) == "":
		return errors.New("field Command must be set for Transport stdio")
	case isHTTP && e.URL == "":
		return fmt.Errorf("field URL must be set for Transport %s", transport)
	}
	var chosen string // the field that the others must go with
	for _, field := range []struct {
		name      string
		set, fits bool
	}{
		{"Transport " + string(transport), e.Transport != "", true},
		{"Command", e.Command != "", isStdio},
		{"URL", e.URL != "", isHTTP},
		{"Server", e.Server != nil, transport == TransportInMemory},
		{"Dial", e.Dial != nil, transport == ""},
		{"Args", len(e.Args) > 0, isStdio},
		{"Env", len(e.Env) > 0, isStdio},
		{"InheritEnv", e.InheritEnv, isStdio},
		{"Dir", e.Dir != "", isStdio},
		{"Headers", len(e.Headers) > 0, isHTTP},
		{"HTTPClient", e.HTTPClient != nil, isHTTP},
		{"OAuth", e.OAuth != nil, isHTTP},
	} {
		if field.set && !field.fits {
			return fmt.Errorf("field %s does not go with %s", field.name, chosen)
		}
		if field.set && chosen == "" {
			chosen = field.name
		}
	}
	return nil
}

func (e ServerEntry) checkCommand() error {
	hasNUL := func(s string) bool { return strings.ContainsRune(s, 0) }
	switch {
	case hasNUL(e.Command):
		return errors.New("field Command holds a NUL")
	case hasNUL(e.Dir):
		return errors.New("field Dir holds a NUL")
	case slices.ContainsFunc(e.Args, hasNUL):
		return errors.New("field Args holds a NUL")
	}
	for name, value := range e.Env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return errors.New("field Env has a name that is empty or holds = or NUL") // "KEY=secret" is likely
		}
		if hasNUL(value) {
			return fmt.Errorf("field Env holds a NUL in %s", name)
		}
	}
	return nil
}

func (e ServerEntry) checkHTTP() error {
	if e.URL == "" {
		return nil
	}
	if _, err := parseURL(e.URL); err != nil {
		return err
	}
	notToken := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }
	isControl := func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }
	seen := map[string]bool{}
	for name, value := range e.Headers {
		canonical := http.CanonicalHeaderKey(name)
		switch {
		case name == "" || strings.ContainsFunc(name, notToken):
			return errors.New("field Headers has a name that HTTP does not allow") // "Key: secret" is likely
		case strings.ContainsFunc(value, isControl):
			return fmt.Errorf("field Headers holds a line break or control character in %s", name)
		case seen[canonical]:
			return fmt.Errorf("field Headers has %s twice", canonical)
		}
		seen[canonical] = true
	}
	return nil
}

// parseURL does not pass on url.Parse's error, which quotes the URL.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.RawQuery, " ") {
		return nil, errors.New("field URL must be a well-formed http:// or https:// address")
	}
	return u, nil
}

func (e ServerEntry) checkProtocol() error {
	if known := mcp.SupportedProtocolVersions; e.ProtocolVersion != "" && !slices.Contains(known(), e.ProtocolVersion) {
		return fmt.Errorf("field ProtocolVersion is %q, not one of %s", e.ProtocolVersion, strings.Join(known(), ", "))
	}
	//nolint:staticcheck // deprecated, but the SDK still panics on the pair
	if o := e.ClientOptions; o != nil && o.CreateMessageHandler != nil && o.CreateMessageWithToolsHandler != nil {
		return errors.New("field ClientOptions sets both CreateMessageHandler and CreateMessageWithToolsHandler")
	}
	return nil
}
