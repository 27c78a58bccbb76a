package client

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

const (
	maxPages     = 1000
	maxListBytes = 256 << 20 // unless MaxMessageBytes is higher

	// emptyCursor stands for a cursor that is present and empty, which the SDK's
	// types cannot tell from a missing one. It never leaves this package.
	emptyCursor     = "\x00"
	emptyCursorJSON = `"cursor":"\u0000"`
)

// listAll returns the items of every page of a list, in one result.
func (c *Client) listAll(ctx context.Context, a *transport.Attempt, params mcp.Params) (_ mcp.Result, err error) {
	switch params := params.(type) {
	case *mcp.ListToolsParams:
		all, next := new(mcp.ListToolsResult), *params
		all.Tools, err = collect(ctx, c, a, &next, func(p *mcp.ListToolsResult) []*mcp.Tool { return p.Tools },
			func(t *mcp.Tool) string { return t.Name })
		return all, err
	case *mcp.ListPromptsParams:
		all, next := new(mcp.ListPromptsResult), *params
		all.Prompts, err = collect(ctx, c, a, &next, func(p *mcp.ListPromptsResult) []*mcp.Prompt { return p.Prompts },
			func(p *mcp.Prompt) string { return p.Name })
		return all, err
	case *mcp.ListResourcesParams:
		all, next := new(mcp.ListResourcesResult), *params
		all.Resources, err = collect(ctx, c, a, &next, func(p *mcp.ListResourcesResult) []*mcp.Resource { return p.Resources },
			func(r *mcp.Resource) string { return r.URI })
		return all, err
	default:
		all, next := new(mcp.ListResourceTemplatesResult), *params.(*mcp.ListResourceTemplatesParams)
		all.ResourceTemplates, err = collect(ctx, c, a, &next, func(p *mcp.ListResourceTemplatesResult) []*mcp.ResourceTemplate { return p.ResourceTemplates },
			func(t *mcp.ResourceTemplate) string { return t.URITemplate })
		return all, err
	}
}

// collect follows the cursors of a list, and writes each into params.
//
// The specification counts an empty cursor as a cursor, but some servers mean "no
// more" by it. So it is followed once, and the list is complete if that page is
// refused or has nothing new.
func collect[Page mcp.Result, Item any](ctx context.Context, c *Client, a *transport.Attempt, params mcp.Params,
	itemsOf func(Page) []*Item, keyOf func(*Item) string,
) ([]*Item, error) {
	all, cursor := []*Item{}, cursorOf(params)
	for seen := map[string]bool{*cursor: true}; len(seen) <= maxPages; seen[*cursor] = true {
		page, err := c.carrier.roundTrip(ctx, a, params)
		switch refused := err != nil && *cursor != "" && refusesCursor(fault.Of(err)); {
		case refused && *cursor == emptyCursor:
			return all, nil
		case refused && c.stateless.Load() && !a.SkipCache: // the cursor may have expired in the cache
			*cursor, a.SkipCache = "", true
			return collect(ctx, c, a, params, itemsOf, keyOf)
		case err != nil:
			return nil, err
		}
		items := slices.DeleteFunc(itemsOf(page.(Page)), func(item *Item) bool { return item == nil })
		if *cursor == emptyCursor {
			known := map[string]bool{}
			for _, item := range all {
				known[keyOf(item)] = true
			}
			items = slices.DeleteFunc(items, func(item *Item) bool { return known[keyOf(item)] })
			if len(items) == 0 {
				return all, nil
			}
		}
		all = append(all, items...)
		*cursor = *nextCursorOf(page)
		switch {
		case *cursor == "", *cursor == emptyCursor && seen[emptyCursor]:
			return all, nil
		case c.Link.MaxMessageBytes >= 0 && a.Received > max(maxListBytes, c.Link.MaxMessageBytes):
			return nil, fault.New(fault.Answered, "the server still has a nextCursor after %d MiB of pages", a.Received>>20)
		case seen[*cursor]:
			return nil, fault.New(fault.Answered, "the server repeats a nextCursor, so its pages never end")
		}
	}
	return nil, fault.New(fault.Answered, "the server still has a nextCursor after %d pages", maxPages)
}

// refusesCursor tells a server that objects to a cursor from one that is in trouble.
func refusesCursor(f *fault.Fault) bool {
	return !f.BlamesSession && (f.Kind == fault.Answered || f.MayBeDueTo(fault.BadRequest))
}

func markEmptyCursor(page mcp.Result, data []byte) {
	cursor := nextCursorOf(page)
	if cursor == nil || *cursor != "" || !bytes.Contains(data, []byte(`"nextCursor"`)) {
		return
	}
	var raw struct {
		NextCursor *string `json:"nextCursor"`
	}
	if json.Unmarshal(data, &raw) == nil && raw.NextCursor != nil {
		*cursor = emptyCursor
	}
}

func restoreEmptyCursor(encoded []byte, params mcp.Params) []byte {
	if cursor := cursorOf(params); cursor != nil && *cursor == emptyCursor {
		return bytes.Replace(encoded, []byte(emptyCursorJSON), []byte(`"cursor":""`), 1)
	}
	return encoded
}

// cursorOf returns the cursor in the params of a listing, and nil for any others.
func cursorOf(params mcp.Params) *string {
	switch params := params.(type) {
	case *mcp.ListToolsParams:
		return &params.Cursor
	case *mcp.ListPromptsParams:
		return &params.Cursor
	case *mcp.ListResourcesParams:
		return &params.Cursor
	case *mcp.ListResourceTemplatesParams:
		return &params.Cursor
	}
	return nil
}

func nextCursorOf(page mcp.Result) *string {
	switch page := page.(type) {
	case *mcp.ListToolsResult:
		return &page.NextCursor
	case *mcp.ListPromptsResult:
		return &page.NextCursor
	case *mcp.ListResourcesResult:
		return &page.NextCursor
	case *mcp.ListResourceTemplatesResult:
		return &page.NextCursor
	}
	return nil
}
