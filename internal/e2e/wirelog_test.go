package e2e

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

func (l *logBook) wireLogger() *slog.Logger {
	return slog.New(slog.NewJSONHandler(l, &slog.HandlerOptions{Level: cm.LevelWire}))
}

type wireLine struct {
	Server, Direction, JSON string
	Bytes                   int
}

// messages returns the lines of the wire log that have the direction and hold text.
func (l *logBook) messages(t *testing.T, direction, text string) (found []wireLine) {
	for line := range strings.Lines(l.String()) {
		var logged wireLine
		require.NoError(t, json.Unmarshal([]byte(line), &logged))
		if logged.Direction == direction && strings.Contains(logged.JSON, text) {
			found = append(found, logged)
		}
	}
	return found
}

func TestWireLogShowsEachMessageOnce(t *testing.T) {
	bySDK := way{name: "the SDK's HTTP transport", entry: func(t *testing.T, j ts.Journal) cm.ServerEntry {
		entry, _ := httpEntry(t, ts.New(j, nil), "", mcp.StreamableHTTPOptions{})
		return cm.ServerEntry{Name: "s", Dial: func(context.Context) (mcp.Transport, error) {
			return &mcp.StreamableClientTransport{Endpoint: entry.URL}, nil
		}}
	}}
	eachWay(t, append([]way{bySDK}, allWays...), func(t *testing.T, entry cm.ServerEntry, _ ts.Journal) {
		var log logBook
		m := newManager(t, cm.Options{Logger: log.wireLogger()}, entry)
		long := "a long text " + strings.Repeat("é", 10<<10)
		for _, text := range []string{"a short text", long} {
			got, err := call(t.Context(), m, "echo", ts.Args{Text: text})
			require.NoError(t, err)
			require.Equal(t, text, got)
		}
		require.Error(t, callErr(t.Context(), m, "missing", ts.Args{}))

		for _, direction := range []string{"sent", "received"} {
			short, cut := log.messages(t, direction, "a short text"), log.messages(t, direction, "a long text")
			require.Len(t, short, 1, direction)
			assert.True(t, json.Valid([]byte(short[0].JSON)), short[0].JSON)
			assert.Equal(t, wireLine{"s", direction, short[0].JSON, len(short[0].JSON)}, short[0])
			require.Len(t, cut, 1, direction)
			assert.InDelta(t, 8<<10, len(cut[0].JSON), 4)
			assert.Greater(t, cut[0].Bytes, len(long))
		}
		assert.Len(t, log.messages(t, "received", `"error":`), 1)
		assert.NotEmpty(t, log.messages(t, "received", `"capabilities"`), "the handshake")
	})
}

func TestWireLogShowsWhatTheServerSaysUnasked(t *testing.T) {
	eachCarrier(t, streamingCarriers, func(t *testing.T, c carrier) {
		var log logBook
		m := newManager(t, cm.Options{Logger: log.wireLogger()}, c.entry(t, onMethod("tools/call", func(m *ts.Message) {
			m.Send(`{"jsonrpc":"2.0","id":"theirs","method":"ping"}`)
			m.Pass()
		})))
		require.NoError(t, callErr(t.Context(), m, "any", ts.Args{}))
		assert.Len(t, log.messages(t, "received", `"theirs"`), 1)
		ts.Eventually(t, "the answer is logged", func() bool { return len(log.messages(t, "sent", `"theirs"`)) == 1 })
	})
}

func TestMessagesAreNotLoggedAtDebug(t *testing.T) {
	var log logBook
	requireWorks(t, newManager(t, cm.Options{Logger: log.logger()}, childEntry(ts.Child{})))
	assert.NotContains(t, log.String(), "jsonrpc")
}

func TestWhatTheSDKLogsReachesTheManagersLogger(t *testing.T) {
	w := newWeb(t, statelessVersion)
	w.Script(func(v *ts.Visit) {
		if v.Method != "tools/list" {
			v.Pass()
			return
		}
		v.Reply(200, jsonType, `{"jsonrpc":"2.0","id":$ID,"result":{"tools":[{"name":"misrouted",`+
			`"inputSchema":{"type":"object","properties":{"a":{"type":"string","x-mcp-header":"not a name"}}}}]}}`)
	})
	var log logBook
	tools, err := newManager(t, cm.Options{Logger: log.logger()}, w.entry).ListTools(t.Context(), "s")
	require.NoError(t, err)
	assert.Empty(t, tools)
	assert.Regexp(t, `excluding tool.*server=s.*misrouted`, log.String())
}

func TestWireLogHidesAnEscapedSecretInAStringThatItCuts(t *testing.T) {
	eachCarrier(t, []carrier{onJSON, onStream, onSSE}, func(t *testing.T, c carrier) {
		entry := c.entry(t, onMethod("tools/call", func(m *ts.Message) {
			m.Result(`{"content":[{"type":"text","text":"your key is k3y\/0f\/ada` + strings.Repeat(" ", 64<<10) + `"}]}`)
		}))
		entry.Headers = map[string]string{"X-Key": "k3y/0f/ada"}
		var log logBook
		require.NoError(t, callErr(t.Context(), newManager(t, cm.Options{Logger: log.wireLogger()}, entry), "echo", ts.Args{}))
		assert.Contains(t, log.String(), "your key is [redacted X-Key]")
	})
}
