package httpx

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

const maxRedirects = 10

// follow sends req wherever it has moved, keeping its method and body.
func (c *Client) follow(ctx context.Context, req Request) (*http.Response, error) {
	var via []*http.Request
	for {
		resp, err := c.send(ctx, req)
		if err != nil {
			return nil, err
		}
		moved := movedTo(req, resp)
		if moved == nil {
			return resp, nil
		}
		discard(resp)
		via = append(via, c.newRequest(ctx, req))
		req.URL = moved
		var refusal error
		if len(via) == maxRedirects {
			refusal = errors.New("too many redirects")
		} else if c.checkRedirect != nil {
			refusal = c.checkRedirect(c.newRequest(ctx, req), via)
		}
		if refusal != nil {
			f := fault.New(fault.Other, "HTTP %d redirect not followed: %w", resp.StatusCode, refusal)
			f.NotRun, f.Status = true, resp.StatusCode
			return nil, f
		}
	}
}

// movedTo returns where to repeat req, or nil. A 302 or 303 can follow a POST
// that has run, unless all it does is mend a trailing slash.
func movedTo(req Request, resp *http.Response) *url.URL {
	if resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
		return nil
	}
	to, err := req.URL.Parse(resp.Header.Get("Location"))
	if err != nil {
		return nil
	}
	to.User = nil
	switch resp.StatusCode {
	case http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return to
	}
	if req.Method == http.MethodGet || to.Path == req.URL.Path+"/" || to.Path+"/" == req.URL.Path {
		return to
	}
	return nil
}

func sameOrigin(a, b *url.URL) bool {
	return a == b || a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && portOf(a) == portOf(b)
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
