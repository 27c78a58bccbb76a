package httpx

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"golang.org/x/oauth2"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/wait"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// maxTokenFetches bounds the goroutines that a token source that hangs can hold.
const maxTokenFetches = 16

// An authorizer drives an OAuthHandler for concurrent requests.
type authorizer struct {
	handler auth.OAuthHandler
	timeout time.Duration
	fetches chan struct{} // holds a value for each running call of the token source

	mu   sync.Mutex
	next *authorization // the one that a request sent now would share
}

// An authorization is shared by every request that was sent before it ended.
type authorization struct {
	start sync.Once
	done  chan struct{}
	err   error
}

func (a *authorizer) upcoming() *authorization {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == nil {
		a.next = &authorization{done: make(chan struct{})}
	}
	return a.next
}

// authorize runs under the Client's context, so it goes on if a caller gives up.
func (c *Client) authorize(shared *authorization, req *http.Request, challenge *http.Response) {
	a := c.oauth
	ctx, cancel := wait.WithLimit(c.ctx, a.timeout)
	defer cancel()
	shared.err = a.handler.Authorize(ctx, req.WithContext(ctx), challenge)
	a.mu.Lock()
	a.next = nil
	a.mu.Unlock()
	close(shared.done)
}

// token returns the access token, or "" if there is none yet. A token source takes
// no context and may be refreshing over the network, so it runs in a goroutine.
func (c *Client) token(ctx context.Context) (string, error) {
	var token *oauth2.Token
	done := make(chan error, 1)
	select {
	case c.oauth.fetches <- struct{}{}:
		c.spawn(func() {
			defer func() { <-c.oauth.fetches }()
			source, err := c.oauth.handler.TokenSource(c.ctx)
			if err == nil && source != nil {
				token, err = source.Token()
			}
			done <- err
		})
	case <-ctx.Done():
	}
	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case err = <-done:
	}
	refusal := new(oauth2.RetrieveError)
	switch {
	case errors.As(err, &refusal) && refusal.ErrorCode == "invalid_grant":
		return "", nil // the 401 that follows starts a new authorization
	case err != nil:
		return "", fault.NotRun(fmt.Errorf("getting an OAuth token: %w", err))
	case token == nil:
		return "", nil
	}
	return token.AccessToken, nil
}

// sendAuthorized sends req with a token. It sends it once more if the server asks
// for new credentials, and an authorization brings some.
func (c *Client) sendAuthorized(ctx context.Context, req Request) (*http.Response, error) {
	shared := c.oauth.upcoming()
	token, err := c.token(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := c.follow(ctx, c.withToken(req, token))
	if err != nil || !req.Authorize || resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return resp, err
	}
	challenge := *resp
	body, mayBeAnswer := peekBody(resp)
	challenge.Body = io.NopCloser(bytes.NewReader(body))
	// Some servers leave the challenge out of a 401, which can mean nothing else.
	challenged := resp.Header.Get("WWW-Authenticate") != ""
	if !challenged && (mayBeAnswer || resp.StatusCode == http.StatusForbidden) {
		return resp, nil
	}

	shared.start.Do(func() { c.spawn(func() { c.authorize(shared, c.newRequest(ctx, req), &challenge) }) })
	if wait.ForClose(ctx, shared.done) {
		err = shared.err
	} else {
		err = ctx.Err()
	}
	if req.RunsTool && (mayBeAnswer || !challenged) {
		return resp, nil // a tool may find half-way that it lacks a scope; the next call has it
	}
	newToken := token
	if err == nil {
		if newToken, err = c.token(ctx); err == nil && newToken == token {
			return resp, nil
		}
	}
	_ = resp.Body.Close()
	if err != nil {
		cause := fmt.Errorf("HTTP %d, and authorization failed: %w", resp.StatusCode, err)
		return nil, &fault.Fault{NotRun: true, Status: resp.StatusCode, Err: cause}
	}
	return c.follow(ctx, c.withToken(req, newToken))
}

func (c *Client) withToken(req Request, token string) Request {
	if token != "" {
		req.Header = req.Header.Clone()
		req.Header.Set("Authorization", "Bearer "+token)
		c.secrets.Remember(http.Header{"Authorization": req.Header["Authorization"]})
	}
	return req
}

// peekBody returns the start of resp's body, which can still be read in full,
// and whether the body is, or may turn out to be, a JSON-RPC answer.
func peekBody(resp *http.Response) (start []byte, mayBeAnswer bool) {
	reply := Reply{Response: resp}
	if reply.IsEventStream() {
		return nil, true
	}
	start, whole, _ := reply.readStart()
	reply.Unread(start)
	if !whole {
		return start, reply.mayBeJSON(start)
	}
	for _, msg := range wire.DecodeAll(start) {
		if answer, ok := msg.(*jsonrpc.Response); ok && answer.ID.IsValid() {
			return start, true
		}
	}
	return start, false
}
