package pool

import (
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxLogLevels bounds the memory for identities that never come back.
const maxLogLevels = 10_000

// logLevels holds the level that each identity has set, which outlasts its sessions.
//
//nolint:staticcheck // logging is deprecated, and still works
type logLevels struct {
	mu    sync.Mutex
	byKey map[string]mcp.LoggingLevel
}

//nolint:staticcheck // as above
func (s *Session) logLevel() mcp.LoggingLevel {
	levels := &s.pool.logLevels
	levels.mu.Lock()
	defer levels.mu.Unlock()
	return levels.byKey[s.identity.key]
}

//nolint:staticcheck // as above
func (s *Session) setLogLevel(level mcp.LoggingLevel) {
	levels := &s.pool.logLevels
	levels.mu.Lock()
	defer levels.mu.Unlock()
	if levels.byKey == nil {
		levels.byKey = map[string]mcp.LoggingLevel{}
	}
	delete(levels.byKey, s.identity.key)
	for other := range levels.byKey {
		if len(levels.byKey) < maxLogLevels {
			break
		}
		delete(levels.byKey, other)
	}
	levels.byKey[s.identity.key] = level
}
