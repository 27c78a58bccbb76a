package relay

import (
	"context"
	"crypto/rand"
	"strings"
)

// A Home is the replica that a server's handlers run in. Package replica provides it.
type Home interface {
	// NewToken returns a text that is never the same twice, by which other replicas find this one.
	NewToken() string
	// Hold keeps the replica from stopping until release is called.
	Hold() (release func())
}

type homeKey struct{}

// WithHome returns a context whose requests are served in home.
func WithHome(ctx context.Context, home Home) context.Context {
	return context.WithValue(ctx, homeKey{}, home)
}

func homeIn(ctx context.Context) Home {
	if home, ok := ctx.Value(homeKey{}).(Home); ok {
		return home
	}
	return noRouter{}
}

type noRouter struct{}

func (noRouter) NewToken() string       { return rand.Text() }
func (noRouter) Hold() (release func()) { return func() {} }

// TokenIn returns the token of a [Home] that a requestState of this package's holds.
func TokenIn(state string) (token string, ok bool) { return strings.CutPrefix(state, ownPrefix) }
