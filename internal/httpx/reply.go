package httpx

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/mcp-suite/clientmanager/internal/wire"
)

// lingerTime bounds the wait for the end of a body that is no longer needed.
const lingerTime = time.Second

// A Reply is a response whose body can outlive the call that asked for it.
type Reply struct {
	*http.Response
	client      *Client
	ctx         context.Context
	cancel      context.CancelFunc
	leaveCaller func() bool
}

func (c *Client) newReply(caller context.Context) *Reply {
	r := &Reply{client: c}
	r.ctx, r.cancel = context.WithCancel(context.WithoutCancel(caller))
	r.leaveCaller = context.AfterFunc(caller, r.cancel)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil || caller.Err() != nil { // AfterFunc would be too late to hold the request back
		r.cancel()
	} else {
		c.open[r] = struct{}{}
	}
	return r
}

// OK reports whether the status is 2xx.
func (r *Reply) OK() bool { return r.StatusCode/100 == 2 }

// MediaType returns the content type without its parameters.
func (r *Reply) MediaType() string {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// IsEventStream reports whether the body is made of server-sent events.
func (r *Reply) IsEventStream() bool { return r.MediaType() == "text/event-stream" }

// ReadAll appends the body to buf, which may grow to limit unless that is negative.
func (r *Reply) ReadAll(buf *bytes.Buffer, limit int) error {
	if limit < 0 {
		_, err := buf.ReadFrom(r.Body)
		return err
	}
	if _, err := buf.ReadFrom(io.LimitReader(r.Body, int64(limit-buf.Len()))); err != nil || buf.Len() < limit {
		return err
	}
	if n, _ := io.CopyN(io.Discard, r.Body, 1); n > 0 || buf.Len() > limit {
		return wire.TooLarge(limit)
	}
	return nil
}

// Unread makes body, which ReadAll returned, the reply's body again.
func (r *Reply) Unread(body []byte) {
	_ = r.Body.Close()
	r.Body = io.NopCloser(bytes.NewReader(body))
}

// Cancelled reports whether the request was ended from this side.
func (r *Reply) Cancelled() bool { return r.ctx.Err() != nil }

// Detach keeps the body open when the caller's context ends.
func (r *Reply) Detach() { r.leaveCaller() }

// Drain waits briefly for the body to end, so that its connection is reused,
// and closes the reply.
func (r *Reply) Drain() {
	defer r.Close()
	defer time.AfterFunc(lingerTime, r.cancel).Stop()
	discard(r.Response)
}

// Close ends the request.
func (r *Reply) Close() {
	r.leaveCaller()
	r.client.mu.Lock()
	delete(r.client.open, r)
	r.client.mu.Unlock()
	r.cancel()
	if r.Response != nil {
		_ = r.Body.Close()
	}
}

func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10)
	_ = resp.Body.Close()
}
