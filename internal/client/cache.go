package client

import (
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/lenient"
	"github.com/mcp-suite/clientmanager/internal/transport"
)

const (
	maxCachedResults = 512
	maxCachedBytes   = 16 << 20
	longestTTL       = 24 * time.Hour
)

// A cache keeps a session's results that the server marked as public, for as long
// as it allows. It keeps their JSON, so that each caller decodes a copy of its own.
type cache struct {
	mu      sync.Mutex
	entries map[cacheKey]cacheEntry
	bytes   int
	clears  uint64 // how often it has been cleared
}

type cacheKey struct{ method, name string }

type cacheEntry struct {
	result  json.RawMessage
	expires time.Time
}

// A fetched is a result, with what is needed to store it.
type fetched struct {
	result lenient.Result
	key    cacheKey // zero if the result is not to be stored
	clears uint64   // of the cache, before the request was sent
}

// lookup returns the cached result for a request, or else the place to store one.
func (c *cache) lookup(a *transport.Attempt, params mcp.Params) fetched {
	key := cacheKey{method: a.Method}
	if read, ok := params.(*mcp.ReadResourceParams); ok && read.InputResponses == nil && read.RequestState == "" {
		key.name = read.URI
	} else if cursor := cursorOf(params); cursor != nil {
		key.name = *cursor
	} else {
		return fetched{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if entry, ok := c.entries[key]; ok && !a.SkipCache && time.Now().Before(entry.expires) {
		return fetched{result: lenient.Result{JSON: entry.result}}
	}
	return fetched{key: key, clears: c.clears}
}

// store keeps data, which decoded to res, if it may be kept. A result is left out
// if something changed while it was on its way.
func (c *cache) store(data fetched, res mcp.Result) {
	if data.key.method == "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deleteLocked(data.key)
	hints, size := cacheHints(res), len(data.result.JSON)+len(data.key.name)
	if _, _, unfinished := InputNeeded(res); unfinished || hints.CacheScope != "public" || hints.TTLMs <= 0 ||
		data.clears != c.clears || size > maxCachedBytes {
		return
	}
	for key := range c.entries { // in no particular order
		if len(c.entries) < maxCachedResults && c.bytes+size <= maxCachedBytes {
			break
		}
		c.deleteLocked(key)
	}
	if c.entries == nil {
		c.entries = map[cacheKey]cacheEntry{}
	}
	ttl := time.Duration(min(int64(hints.TTLMs), longestTTL.Milliseconds())) * time.Millisecond
	c.entries[data.key] = cacheEntry{data.result.JSON, time.Now().Add(ttl)}
	c.bytes += size
}

func (c *cache) deleteLocked(key cacheKey) {
	if entry, ok := c.entries[key]; ok {
		c.bytes -= len(entry.result) + len(key.name)
		delete(c.entries, key)
	}
}

// clear forgets the results for which stale reports true.
func (c *cache) clear(stale func(cacheKey) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clears++
	for key := range c.entries {
		if stale(key) {
			c.deleteLocked(key)
		}
	}
}

// cacheHints returns what a result says about caching, and nil for one that cannot.
func cacheHints(res mcp.Result) *mcp.Cacheable {
	switch res := res.(type) {
	case *mcp.ReadResourceResult:
		return &res.Cacheable
	case *mcp.ListToolsResult:
		return &res.Cacheable
	case *mcp.ListPromptsResult:
		return &res.Cacheable
	case *mcp.ListResourcesResult:
		return &res.Cacheable
	case *mcp.ListResourceTemplatesResult:
		return &res.Cacheable
	}
	return nil
}

// copyTools returns a listing that the caller may change. On the stateless
// protocol the SDK keeps the original, and reads its names and input schemas.
func copyTools(listed *mcp.ListToolsResult) *mcp.ListToolsResult {
	own := *listed
	own.Tools = slices.Clone(listed.Tools)
	for i, tool := range own.Tools {
		ownTool := *tool
		ownTool.InputSchema = copyJSON(tool.InputSchema)
		own.Tools[i] = &ownTool
	}
	return &own
}

func copyJSON(value any) any {
	switch value := value.(type) {
	case map[string]any:
		own := maps.Clone(value)
		for key, member := range own {
			own[key] = copyJSON(member)
		}
		return own
	case []any:
		own := slices.Clone(value)
		for i, item := range own {
			own[i] = copyJSON(item)
		}
		return own
	}
	return value
}
