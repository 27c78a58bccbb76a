// Package httpx sends requests to one HTTP origin. It adds the credentials,
// keeps them out of errors, and reports whether a failed request can have run.
package httpx

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

// SessionHeader carries the ID of a streamable HTTP session.
const SessionHeader = "Mcp-Session-Id"

// Config describes the origin.
type Config struct {
	URL            *url.URL
	Headers        map[string]string
	Client         *http.Client // optional; never modified
	OAuth          auth.OAuthHandler
	ConnectTimeout time.Duration // for a dial or an authorization; none if negative
}

// A Client talks to the origin until it is closed.
type Client struct {
	url           *url.URL // without user information
	header        http.Header
	host          string
	secrets       []string
	do            func(*http.Request) (*http.Response, error)
	shared        bool                                       // the user's code sees requests, and may change them
	checkRedirect func(*http.Request, []*http.Request) error // the user's
	pool          *pool                                      // nil with the user's transport
	oauth         *authorizer                                // nil without OAuth
	ctx           context.Context                            // ends at Close
	cancel        context.CancelFunc

	mu    sync.Mutex
	open  map[*Reply]struct{} // nil once closed
	tasks sync.WaitGroup      // added to while open
}

// New returns a Client. It connects to nothing.
func New(cfg Config) *Client {
	target := *cfg.URL
	target.User = nil
	c := &Client{
		url: &target, header: http.Header{}, secrets: secretsOf(cfg),
		shared: cfg.Client != nil || cfg.OAuth != nil, open: map[*Reply]struct{}{},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if user := cfg.URL.User; user != nil {
		password, _ := user.Password()
		c.header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for name, value := range cfg.Headers {
		c.header.Set(name, value)
	}
	c.host = c.header.Get("Host")
	if cfg.Client == nil || cfg.Client.Transport == nil {
		c.pool = newPool(c.ctx, cfg.ConnectTimeout)
		c.do = c.pool.transport.RoundTrip
	}
	if cfg.Client != nil {
		client := *cfg.Client
		if c.pool != nil {
			client.Transport = c.pool.transport
		}
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		c.do, c.checkRedirect = client.Do, cfg.Client.CheckRedirect
	}
	if cfg.OAuth != nil {
		c.oauth = &authorizer{handler: cfg.OAuth, ctx: c.ctx, timeout: cfg.ConnectTimeout}
	}
	return c
}

// Close ends every request and closes the Client's own connections.
func (c *Client) Close() {
	c.cancel()
	c.mu.Lock()
	open := c.open
	c.open = nil
	c.mu.Unlock()
	for reply := range open {
		reply.cancel()
	}
	if c.pool != nil {
		c.pool.close()
	}
}

// Wait returns when the OAuth handler's last call has, which it is asked to do by
// Close.
func (c *Client) Wait() { c.tasks.Wait() }

// spawn runs f aside, unless the Client is closed.
func (c *Client) spawn(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		c.tasks.Go(f)
	}
}

// A Request is sent to the Client's origin, and nowhere else.
type Request struct {
	Method    string
	URL       *url.URL    // nil for the configured one
	Header    http.Header // wins over the configured headers
	Body      []byte
	Authorize bool // a 401 or 403 may start the OAuth flow
	RunsTool  bool // so a 401 or 403 that answers it is no reason to repeat it
}

// Do sends req and follows redirects within the origin. It sends the request
// again only with proof that it did not run. A reply of any status is not a
// fault; the caller must close it.
func (c *Client) Do(ctx context.Context, req Request) (*Reply, *fault.Fault) {
	if req.URL == nil {
		req.URL = c.url
	}
	reply := c.newReply(ctx)
	send := c.follow
	if c.oauth != nil {
		send = c.authorized
	}
	resp, f := send(reply.ctx, req)
	if f != nil {
		reply.Close()
		f.Err = c.scrub(f.Err, req)
		return nil, f
	}
	reply.Response = resp
	return reply, nil
}

// send makes one request, on the first connection that proves usable.
func (c *Client) send(ctx context.Context, req Request) (*http.Response, *fault.Fault) {
	if !sameOrigin(c.url, req.URL) {
		return nil, fault.New(fault.Other, "refusing to follow the server to another origin, %s://%s",
			req.URL.Scheme, req.URL.Host).WithNotRun(true)
	}
	for refusals := 0; ; {
		if err := ctx.Err(); err != nil {
			return nil, &fault.Fault{NotRun: true, Err: err}
		}
		var w witness
		resp, err := c.do(c.newRequest(w.watch(ctx), req))
		if err == nil {
			return resp, nil
		}
		if urlErr := new(url.Error); errors.As(err, &urlErr) {
			err = urlErr.Err // the wrapper only adds the URL
		}
		switch {
		case w.sawClosedConn():
			continue // each turn uses up one pooled connection
		case streamRefused(err):
			if refusals++; refusals < 3 {
				continue
			}
		case !w.sawNoConn(err):
			return nil, fault.New(fault.Dropped, "connection lost: %w", err)
		case ctx.Err() != nil:
			return nil, &fault.Fault{NotRun: true, Err: ctx.Err()}
		}
		return nil, &fault.Fault{Kind: fault.Unreachable, NotRun: true, Err: fmt.Errorf("cannot connect: %w", err)}
	}
}

// newRequest leaves GetBody unset. With it, net/http would replay a POST after
// some HTTP/2 resets, or whenever it carries an Idempotency-Key.
func (c *Client) newRequest(ctx context.Context, req Request) *http.Request {
	header, target := req.Header, req.URL
	if header == nil || len(c.header) > 0 || c.shared {
		own := *req.URL
		header, target = make(http.Header, len(c.header)+len(req.Header)), &own
		maps.Copy(header, c.header)
		maps.Copy(header, req.Header)
	}
	r := http.Request{
		Method: req.Method, URL: target, Host: c.host, Header: header,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	if req.Body != nil {
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(req.Body)), int64(len(req.Body))
	}
	return r.WithContext(ctx)
}
