package httpx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"golang.org/x/oauth2"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// An authorizer drives an OAuthHandler for concurrent requests. The SDK's
// transport can do so too, but it authorizes once for each 401, and it ends the
// session when a caller gives up in the middle.
type authorizer struct {
	handler auth.OAuthHandler
	ctx     context.Context // the Client's: an authorization belongs to no caller
	timeout time.Duration

	mu   sync.Mutex
	next *flight // the authorization that a request sent now would share
}

// A flight is one authorization, shared by every request sent before it ended.
type flight struct {
	once sync.Once
	done chan struct{}
	err  error
}

func (a *authorizer) upcoming() *flight {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == nil {
		a.next = &flight{done: make(chan struct{})}
	}
	return a.next
}

func (a *authorizer) authorize(f *flight, req *http.Request, resp *http.Response) {
	ctx := a.ctx
	if a.timeout >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, a.timeout)
		defer cancel()
	}
	f.err = a.handler.Authorize(ctx, req.WithContext(ctx), resp)
	a.mu.Lock()
	a.next = nil
	a.mu.Unlock()
	close(f.done)
}

// token returns the access token, or "" if there is none yet. A token source
// takes no context and may be refreshing over the network, so it runs aside.
func (c *Client) token(ctx context.Context) (string, error) {
	a := c.oauth
	var token *oauth2.Token
	done := make(chan error, 1)
	c.spawn(func() {
		source, err := a.handler.TokenSource(a.ctx)
		if err == nil && source != nil {
			token, err = source.Token()
		}
		done <- err
	})
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if refusal := new(oauth2.RetrieveError); errors.As(err, &refusal) && refusal.ErrorCode == "invalid_grant" {
			return "", nil // the 401 that follows starts a new authorization
		}
		if err != nil || token == nil {
			return "", err
		}
		return token.AccessToken, nil
	}
}

// authorized sends req with a token, and once more after an authorization if
// the server challenges it.
func (c *Client) authorized(ctx context.Context, req Request) (*http.Response, *fault.Fault) {
	flight := c.oauth.upcoming()
	resp, f := c.withToken(ctx, req)
	if f != nil || !req.Authorize || resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return resp, f
	}
	challenge := *resp
	body, mayBeAnswer := peekBody(resp)
	challenge.Body = io.NopCloser(bytes.NewReader(body))
	if mayBeAnswer && resp.Header.Get("WWW-Authenticate") == "" {
		return resp, nil
	}
	flight.once.Do(func() { c.spawn(func() { c.oauth.authorize(flight, c.newRequest(ctx, req), &challenge) }) })
	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case <-flight.done:
		err = flight.err
	}
	if mayBeAnswer && req.RunsTool {
		return resp, nil // a tool may find half-way that it lacks a scope; the next call has it
	}
	_ = resp.Body.Close()
	if err != nil {
		f = fault.New(fault.Other, "HTTP %d, and authorization failed: %w", resp.StatusCode, err)
		f.NotRun, f.Status = true, resp.StatusCode
		return nil, f
	}
	return c.withToken(ctx, req)
}

func (c *Client) withToken(ctx context.Context, req Request) (*http.Response, *fault.Fault) {
	token, err := c.token(ctx)
	if err != nil {
		return nil, fault.New(fault.Other, "getting an OAuth token: %w", err).WithNotRun(true)
	}
	if token != "" {
		req.Header = req.Header.Clone()
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return c.follow(ctx, req)
}

// peekBody returns the start of resp's body, which can still be read in full,
// and whether the body is, or may turn out to be, a JSON-RPC answer.
func peekBody(resp *http.Response) (start []byte, mayBeAnswer bool) {
	reply := Reply{Response: resp}
	if reply.IsEventStream() {
		return nil, true
	}
	start, whole, _ := reply.readStart()
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
	if !whole {
		return start, reply.mayBeJSON(start)
	}
	return start, wire.Decode(start) != nil
}
