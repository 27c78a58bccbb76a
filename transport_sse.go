package clientmanager

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// connectSSE speaks the transport of 2024-11-05: one event stream brings every
// answer, and its first event says where to POST. The SDK's client for it has no
// OAuth, and turns any failure into a bare end of the whole session.
func connectSSE(ctx context.Context, t *target) (*link, error) {
	client, base := newOriginClient(t)
	c := &sseConn{client: client, limit: t.policy.MaxMessageBytes}
	c.link = newTappedLink(c, func() { closeOrigin(c.link, client, t.policy, c) })
	c.link.cancellations = newCancellations()
	if f := c.open(ctx, base); f != nil {
		return c.link, f
	}
	return c.link, nil
}

type sseConn struct {
	link     *link
	client   *httpx.Client
	limit    int
	stream   *httpx.Reply
	events   *wire.EventReader
	endpoint *url.URL
}

func (c *sseConn) open(ctx context.Context, base *url.URL) *fault.Fault {
	reply, f := c.client.Do(ctx, httpx.Request{
		Method: http.MethodGet, Header: http.Header{"Accept": {"text/event-stream"}}, Authorize: true,
	})
	if f != nil {
		return f
	}
	if !reply.OK() || !reply.IsEventStream() {
		return reply.Judge(jsonrpc.ID{}, false, c.limit).Fault
	}
	c.stream, c.events = reply, wire.NewEventReader(reply.Body, c.limit)
	for c.endpoint == nil {
		event, err := c.events.Next()
		if err == nil && event.Name == "endpoint" {
			if c.endpoint, err = base.Parse(string(event.Data)); err != nil {
				err = errors.New("the endpoint is not a URL")
			}
		}
		if err != nil {
			reply.Close()
			return fault.New(fault.Other, "the event stream named no endpoint: %w", err)
		}
	}
	reply.Detach()
	return nil
}

func (c *sseConn) Read(context.Context) (jsonrpc.Message, error) {
	for {
		event, err := c.events.Next()
		if err != nil {
			c.stream.Close()
			if errors.Is(err, wire.ErrTooLarge) {
				return nil, &fault.Fault{Kind: fault.Flooded, Err: err}
			}
			return nil, fault.New(fault.Lost, "the event stream ended: %s", err.Error())
		}
		if msg := event.Message(); msg != nil {
			return msg, nil
		}
	}
}

func (c *sseConn) Write(ctx context.Context, msg jsonrpc.Message) error {
	sent, ok := msg.(*jsonrpc.Request)
	if !ok { // an answer to the server's request
		sent = new(jsonrpc.Request)
	}
	defer c.link.cancellations.sent(sent.Method)
	post := newPost(sent.Method, jsonHeader, wire.Append(nil, msg))
	post.URL = c.endpoint
	reply, f := c.client.Do(ctx, post)
	if f != nil {
		return f
	}
	if reply.OK() {
		reply.Drain()
		return nil
	}
	verdict := reply.Judge(sent.ID, true, c.limit)
	if verdict.SessionOver {
		c.link.end(verdict.Expiry())
	}
	return verdict.Fault
}

func (c *sseConn) Close() error {
	c.client.Close()
	return nil
}

func (*sseConn) SessionID() string { return "" }
