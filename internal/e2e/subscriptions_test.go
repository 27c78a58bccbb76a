package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

// before runs a function ahead of each of a notebook's requests. An error answers the request.
func (n *notebook) before(f func(method string) error) {
	n.server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if err := f(method); err != nil {
				return nil, err
			}
			return next(ctx, method, req)
		}
	})
}

func isSubscription(method string) bool {
	return method == "resources/subscribe" || method == "subscriptions/listen"
}

func TestEveryStreamIsReopenedWhenConnectionsAreDropped(t *testing.T) {
	eachProtocolInFakeTime(t, func(t *testing.T, w fakeWeb) {
		m := w.serveUsers(t)
		loops := watchLoops{watchEditTools(asUser(t, 0), t, m), watchEditTools(asUser(t, 1), t, m)}
		loops.awaitValue("0")
		slow := func(v *ts.Visit) {
			time.Sleep(time.Millisecond)
			v.Pass()
		}
		w.OnTool("echo", slow) // so that calls overlap, and leave a connection each
		concurrently(8, func(int) { assert.NoError(t, echoWithin(asUser(t, 0), m, time.Second)) })

		synctest.Wait() // until those are idle
		w.Silence()
		requireHeals(t, func() error { return echoWithin(asUser(t, 0), m, 300*time.Millisecond) })
		time.Sleep(5 * time.Second)
		ts.Add(w.server, "edit-1", nil)
		loops.awaitValue("1")
	})
}

func TestAWatchThatHasWorkedOutlivesRefusedSubscriptions(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		var refusals atomic.Int32
		n.before(func(method string) error {
			if isSubscription(method) && refusals.Add(-1) >= 0 {
				return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "still starting"}
			}
			return nil
		})
		refusals.Store(1) // nor does one refusal end a new watch
		l := watchResourceText(t.Context(), t, serve(t, n.entry), notebookPage)
		for edits, refused := range []int32{1, 5, 0} {
			l.skipUntil(func(watchYield) bool { return refusals.Load() < 0 })
			n.edit()
			l.awaitValue(fmt.Sprint(edits + 1))
			refusals.Store(refused)
			n.stop()
			n.start()
		}
	})
}

func TestARefusalForAResourceThatIsNotThereYetEndsNoWatch(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		created := time.Now().Add(20 * time.Second)
		n.before(func(method string) error {
			if (isSubscription(method) || method == "resources/read") && time.Now().Before(created) {
				return errors.New("no such resource")
			}
			return nil
		})
		l := watchResourceText(t.Context(), t, serve(t, n.entry), notebookPage)
		require.Error(t, l.next().err)
		l.awaitValue("0")
		n.edit()
		l.awaitValue("1")
	})
}

func TestWatchesOfOneTopicShareOneSubscription(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		var heard atomic.Int32
		n.entry.ClientOptions = &mcp.ClientOptions{
			ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Add(1) },
			ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { heard.Add(1) },
		}
		m := serve(t, n.entry)
		var loops watchLoops
		for range 5 {
			loops = append(loops, watchEdits(t.Context(), t, m)...)
		}
		n.edit()
		loops.awaitValue("1")
		time.Sleep(time.Minute)
		assert.Equal(t, 1, n.journal.Count("subscribe"))
		assert.EqualValues(t, 2, heard.Load(), "one for the page, and one for the tools")
	})
}

func TestReadsThatCauseChangesArePaced(t *testing.T) {
	eachFakeTimeNotebook(t, func(t *testing.T, n *notebook) {
		var reads atomic.Int32
		n.before(func(method string) error {
			if method == "resources/read" && reads.Add(1) < 1000 {
				return n.server.ResourceUpdated(t.Context(), &mcp.ResourceUpdatedNotificationParams{URI: notebookPage})
			}
			return nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for _, err := range serve(t, n.entry).WatchResource(ctx, "s", notebookPage) {
			require.NoError(t, err)
		}
		assert.InDelta(t, 50, reads.Load(), 2)
	})
}

func TestAChangeWakesTheWatchesOfItsResourceAndOfThoseThatItIsWithin(t *testing.T) {
	t.Parallel()
	entry := onStdio.entry(t, func(m *ts.Message) {
		switch m.Method {
		case "initialize":
			m.Result(`{"protocolVersion":"2025-11-25","capabilities":{"resources":{"subscribe":true}},"serverInfo":{"name":"x"}}`)
		case "resources/subscribe", "resources/unsubscribe":
			m.Result(`{}`)
		case "resources/read":
			m.Result(`{"contents":[{"uri":"file:///a","text":"read"}]}`)
		case "tools/call":
			m.Send(`{"jsonrpc":"2.0","method":"notifications/resources/updated","params":{"uri":"file:///a/b?line=1"}}`)
			m.Pass()
		}
	})
	m := newManager(t, cm.Options{}, entry)
	var loops watchLoops
	for _, uri := range []string{"file:///a", "file:///a/", "file:///a/b", "file:///a/b?line=1"} {
		loops = append(loops, watchResourceText(t.Context(), t, m, uri))
	}
	loops.awaitValue("read")
	requireWorks(t, m)
	loops.awaitValue("read")
}
