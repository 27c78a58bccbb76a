package streamable

import (
	"context"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/httpx"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

// blockedTime is how much slower than usual a reply must be, to suggest that the
// standing stream is in its way.
const blockedTime = time.Second

// unlessBlocking sends a message once the stream has first been opened, and finds out
// from it whether the server serves one request at a time. Such a server replies only
// when the stream is closed, and so the session goes without.
//
// A server that was busy looks the same, so it gets a second chance with a ping.
// usual is how long it has been seen to take over a reply.
func (s *standingStream) unlessBlocking(ctx context.Context, usual time.Duration, send func(context.Context) error) error {
	if !s.awaitOpening(ctx) || s.tested.Swap(true) {
		return send(ctx)
	}
	late, err := s.closeIfLate(ctx, usual, send)
	if late == 0 || err != nil {
		return err
	}
	s.awaitOpening(ctx)
	if late, err = s.closeIfLate(ctx, max(usual, late), s.conn.ping); late > 0 && err == nil {
		s.conn.settings.Log.Warn("an MCP server serves one request at a time, so it cannot send pings or changes")
		s.goWithout()
	}
	return nil
}

// closeIfLate closes the stream for as long as send is overdue, and returns how long that was.
func (s *standingStream) closeIfLate(ctx context.Context, usual time.Duration, send func(context.Context) error) (time.Duration, error) {
	closedAt := make(chan time.Time, 1)
	overdue := time.AfterFunc(blockedTime+2*usual, func() {
		s.change(func() { s.suspended = true })
		closedAt <- time.Now()
	})
	err := send(ctx)
	if overdue.Stop() {
		return 0, err
	}
	late := max(time.Since(<-closedAt), 1)
	s.change(func() { s.suspended = false })
	return late, err
}

// ping waits for any reply to a ping. Its ID is none that the Link would use.
func (c *Conn) ping(ctx context.Context) error {
	id, _ := jsonrpc.MakeID("stream-test") // a string is always an ID
	ping := &jsonrpc.Request{ID: id, Method: transport.MethodPing}
	c.settings.Trail.LogSent(ping)
	reply, err := c.http.Do(ctx, httpx.Request{
		Method: http.MethodPost, Identity: c.settings.Headers.Last(), Header: c.session.Load().header, Body: wire.Append(nil, ping),
		IsHarmless: true,
	})
	if err == nil {
		reply.Drain()
	}
	return err
}
