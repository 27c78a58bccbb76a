package clientmanager

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A CallOption adjusts one call.
type CallOption struct{ apply func(*call) }

// Idempotent says that running the call twice is harmless, so that the manager
// may resend it once after a lost connection or a 5xx without Retry-After. A
// server's own idempotentHint is not trusted.
func Idempotent() CallOption {
	return CallOption{func(c *call) { c.idempotent = true }}
}

// WithProgress asks the server for progress notifications and hands them to f,
// in order. Each restarts [Policy.CallTimeout]; the context's deadline stays the
// hard limit. f never runs after the call has returned, so a notification just
// ahead of the result may be dropped.
func WithProgress(f func(*mcp.ProgressNotificationParams)) CallOption {
	return CallOption{func(c *call) { c.onProgress = f }}
}

// WithMeta adds a copy of meta's keys to the request's _meta.
func WithMeta(meta mcp.Meta) CallOption {
	meta = maps.Clone(meta)
	return CallOption{func(c *call) {
		if c.meta == nil {
			c.meta = mcp.Meta{}
		}
		maps.Copy(c.meta, meta)
	}}
}

// A call is the state of one call, across resends and interceptors' retries.
type call struct {
	idempotent bool
	keepRaw    bool // structured content may stay undecoded
	meta       mcp.Meta
	hops       int
	onProgress func(*mcp.ProgressNotificationParams)
	progress   *progressWatcher // set if onProgress is

	mayHaveRun atomic.Bool // once set, it stays so
}

func newCall(opts []CallOption) *call {
	c := new(call)
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(c)
		}
	}
	return c
}

// setMeta gives params what the caller asked for and what [Propagate] carries.
func (c *call) setMeta(ctx context.Context, params mcp.Params) error {
	if c.meta != nil {
		if _, err := json.Marshal(c.meta); err != nil {
			return fmt.Errorf("the arguments of WithMeta cannot be encoded: %w", err)
		}
	}
	if from, ok := ctx.Value(incomingKey{}).(*incoming); ok {
		c.hops, c.meta = from.hops+1, from.onward(c.meta)
	}
	params.SetMeta(c.meta)
	return nil
}

// ensureMeta returns params' _meta, ready to be written to.
func ensureMeta(params mcp.Params) map[string]any {
	if params.GetMeta() == nil {
		params.SetMeta(mcp.Meta{})
	}
	return params.GetMeta()
}
