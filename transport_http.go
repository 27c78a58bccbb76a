package clientmanager

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

var (
	jsonHeader   = http.Header{"Content-Type": {"application/json"}}
	streamHeader = http.Header{"Content-Type": {"text/event-stream"}}

	errFinished = fault.New(fault.Other, "the answer is on the exchange")

	bodyBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// connectHTTP runs the SDK's streamable HTTP client over an httpGuard.
func connectHTTP(ctx context.Context, t *target, log *slog.Logger) (*link, error) {
	client, base := newOriginClient(t)
	g := &httpGuard{client: client, policy: t.policy, log: log}
	transport := &mcp.StreamableClientTransport{
		Endpoint:             httpx.Redact(base), // the guard knows the rest
		HTTPClient:           &http.Client{Transport: g},
		DisableStandaloneSSE: !listens(t.entry.ClientOptions),
		MaxRetries:           math.MaxInt, // the guard decides when to stop resuming a stream
		MaxEventSize:         -1,          // and limits its events
	}
	conn, err := transport.Connect(ctx)
	if err != nil {
		client.Close()
		return nil, err
	}
	g.link = newLink(func() { closeOrigin(g.link, client, t.policy, conn) })
	g.link.connection = func() mcp.Connection { return conn }
	g.link.cancellations = newCancellations()
	return g.link, nil
}

func newOriginClient(t *target) (*httpx.Client, *url.URL) {
	e := &t.entry
	base, _ := parseURL(e.URL) // checked at registration
	client := httpx.New(httpx.Config{
		URL: base, Headers: e.Headers, Client: e.HTTPClient, OAuth: e.OAuth, ConnectTimeout: t.policy.ConnectTimeout,
	})
	base.User = nil
	return client, base
}

// newPost returns the request that carries a message with the given MCP method.
func newPost(method string, header http.Header, body []byte) httpx.Request {
	return httpx.Request{
		Method: http.MethodPost, Header: header, Body: body,
		Authorize: method != methodCancelled, RunsTool: method == methodCallTool,
	}
}

// closeOrigin lets pending cancellations go out, closes conn, which may end the
// session on the server, and cuts off whatever is left after StopTimeout.
func closeOrigin(l *link, client *httpx.Client, policy Policy, conn io.Closer) {
	ctx, cancel := within(context.Background(), policy.StopTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, client.Close)()
	l.cancellations.flush(ctx, l)
	_ = conn.Close()
	client.Close()
	finishes(ctx, client.Wait)
}

// An httpGuard stands between the SDK and the network. The SDK takes a
// RoundTripper's error as one call's failure, but most bad replies as the whole
// session's. So the guard reads every reply itself, reports to the exchange, and
// shows the SDK only an error or a reply that is known to be good.
type httpGuard struct {
	link   *link
	client *httpx.Client
	policy Policy
	log    *slog.Logger

	stale    atomic.Bool    // the server has forgotten the session
	standing standingStream // used by one SDK goroutine at a time
}

// RoundTrip implements [http.RoundTripper].
func (g *httpGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	switch req.Method {
	case http.MethodPost:
		return g.post(req)
	case http.MethodGet:
		return synthetic(streamHeader, g.get(req)), nil
	}
	g.link.end(errClosedByUser)
	if !g.stale.Load() {
		ctx, cancel := within(req.Context(), g.policy.StopTimeout)
		defer cancel()
		if reply, f := g.client.Do(ctx, httpx.Request{Method: req.Method, Header: req.Header}); f == nil {
			reply.Close()
		}
	}
	return accepted(), nil
}

func (g *httpGuard) post(req *http.Request) (*http.Response, error) {
	body := make([]byte, req.ContentLength)
	_, err := io.ReadFull(req.Body, body)
	if err = errors.Join(err, req.Body.Close()); err != nil {
		return nil, err
	}
	sent, _ := wire.Decode(body).(*jsonrpc.Request)
	if sent == nil { // an answer to the server's request
		sent = new(jsonrpc.Request)
	}
	defer g.link.cancellations.sent(sent.Method)
	x := exchangeFor(req.Context(), sent.Method)
	if x == nil {
		x = new(exchange)
	}

	x.begin(sent.ID)
	reply, f := g.client.Do(req.Context(), newPost(sent.Method, req.Header, body))
	var resp *http.Response
	if f == nil {
		resp, f = g.receive(req, x, sent.ID, reply)
	}
	if f != nil {
		x.fail(f)
		return nil, f
	}
	// On any other reply, a changed session ID would end the session.
	if id := reply.Header.Get(httpx.SessionHeader); id != "" && sent.Method == methodInitialize {
		resp.Header = resp.Header.Clone()
		resp.Header.Set(httpx.SessionHeader, id)
	}
	return resp, nil
}

// receive turns the reply to a POST into what the SDK may see.
func (g *httpGuard) receive(req *http.Request, x *exchange, id jsonrpc.ID, reply *httpx.Reply) (*http.Response, *fault.Fault) {
	switch {
	case reply.OK() && !id.IsValid():
		reply.Drain()
		return accepted(), nil
	case reply.OK() && reply.IsEventStream():
		return synthetic(streamHeader, g.callStream(x, reply, "")), nil
	case reply.OK() && reply.MediaType() == "application/json":
		return g.receiveJSON(req, x, id, reply)
	}
	verdict := g.judge(req, id, reply)
	if verdict.Answer == nil {
		return nil, verdict.Fault
	}
	if verdict.Fault.Kind == fault.Answered {
		x.fail(verdict.Fault) // ahead of x.answer, which does not know the status
	}
	return relayJSON(x, verdict.Answer)
}

func (g *httpGuard) receiveJSON(req *http.Request, x *exchange, id jsonrpc.ID, reply *httpx.Reply) (*http.Response, *fault.Fault) {
	defer reply.Close()
	body := bodyBuffers.Get().(*bytes.Buffer)
	defer bodyBuffers.Put(body)
	body.Reset()
	if err := reply.ReadAll(body, g.policy.MaxMessageBytes); err != nil {
		return nil, brokenBody(err)
	}
	answer, _ := wire.Decode(body.Bytes()).(*jsonrpc.Response)
	if answer == nil || answer.ID != id {
		reply.Unread(body.Bytes())
		return nil, g.judge(req, id, reply).Fault
	}
	return relayJSON(x, answer)
}

// judge reads an irregular reply, and ends the link if its session is over.
func (g *httpGuard) judge(req *http.Request, id jsonrpc.ID, reply *httpx.Reply) httpx.Verdict {
	verdict := reply.Judge(id, req.Header.Get(httpx.SessionHeader) != "", g.policy.MaxMessageBytes)
	if verdict.SessionOver {
		g.stale.Store(verdict.Fault.Kind == fault.Expired)
		g.link.end(verdict.Expiry())
	}
	return verdict
}

func brokenBody(err error) *fault.Fault {
	if errors.Is(err, wire.ErrTooLarge) {
		return &fault.Fault{Err: err}
	}
	return fault.New(fault.Dropped, "the reply ended without an answer: %w", err)
}

// encodeForSDK returns an answer in a form that cannot end the SDK's session.
func encodeForSDK(answer *jsonrpc.Response) ([]byte, *fault.Fault) {
	data := wire.Append(make([]byte, 0, 64), answer)
	if !wire.Valid(data) {
		return nil, &fault.Fault{Err: wire.ErrMalformed}
	}
	return data, nil
}

func relayJSON(x *exchange, answer *jsonrpc.Response) (*http.Response, *fault.Fault) {
	if answer = x.answer(answer); x.finish(answer) {
		return nil, errFinished
	}
	data, f := encodeForSDK(answer)
	if f != nil {
		return nil, f
	}
	return synthetic(jsonHeader, io.NopCloser(bytes.NewReader(data))), nil
}

func synthetic(header http.Header, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: body, ContentLength: -1}
}

func accepted() *http.Response {
	return &http.Response{StatusCode: http.StatusAccepted, Header: jsonHeader, Body: http.NoBody}
}
