package recipes

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/clientmanagertest"
)

func TestFakeThatAsksAQuestion(t *testing.T) {
	m := intercepted(t)
	decline := func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: "decline"}, nil
	}
	require.NoError(t, m.Register(clientmanager.ServerEntry{Name: "scrum-board", Command: "board", ClientOptions: &mcp.ClientOptions{ElicitationHandler: decline}}))
	board := clientmanagertest.Serve(t, m, "scrum-board", nil)

	clientmanagertest.Fake(board, "close-sprint", func(ctx context.Context, _ any) (string, error) {
		answer, err := clientmanagertest.Request(ctx).Session.Elicit(ctx, &mcp.ElicitParams{Message: "Are you sure?"})
		if err != nil {
			return "", err
		}
		return answer.Action, nil
	})

	action, err := clientmanager.Call[string](t.Context(), m, "scrum-board", "close-sprint", nil)
	require.NoError(t, err)
	assert.Equal(t, "decline", action)
}

func TestFakeOfALongTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := intercepted(t)
		board := clientmanagertest.Serve(t, m, "scrum-board", nil)

		clientmanagertest.Fake(board, "export", func(ctx context.Context, _ any) (string, error) {
			req := clientmanagertest.Request(ctx)
			for step := range 100 {
				time.Sleep(30 * time.Second)
				progress := &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(step)}
				if err := req.Session.NotifyProgress(ctx, progress); err != nil {
					return "", err
				}
			}
			return "done", nil
		})

		steps := 0
		count := clientmanager.WithProgress(func(*mcp.ProgressNotificationParams) { steps++ })
		result, err := clientmanager.Call[string](t.Context(), m, "scrum-board", "export", nil, clientmanager.AsTask(), count)
		require.NoError(t, err)
		assert.Equal(t, "done", result)
		assert.Equal(t, 100, steps)
	})
}

func TestFakeOfAnHTTPRefusal(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, http.StatusTooManyRequests} {
		m := intercepted(t)

		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(status)
		}))
		defer site.Close()
		require.NoError(t, m.Register(clientmanager.ServerEntry{Name: "scrum-board", URL: site.URL}))

		_, err := m.CallTool(t.Context(), "scrum-board", "export", nil)
		require.ErrorIs(t, err, clientmanager.ErrUnavailable)
		var failure *clientmanager.Error
		require.ErrorAs(t, err, &failure)
		assert.Equal(t, status, failure.HTTPStatus)
		assert.Equal(t, 30*time.Second, failure.RetryAfter)
	}
}
