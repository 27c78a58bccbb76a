package e2e

import (
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

func TestSessionStaysOnTheReplicaThatACookieNames(t *testing.T) {
	w := newWeb(t, "")
	var mu sync.Mutex
	replicaOf, replicas := map[string]string{}, 0
	w.Script(func(v *ts.Visit) {
		mu.Lock()
		assert.Equal(t, "theme=dark", v.Request.Cookies()[0].String())
		assert.Len(t, v.Request.CookiesNamed("theme"), 1)
		if session := v.Request.Header.Get("Mcp-Session-Id"); session == "" {
			assert.Empty(t, v.Request.CookiesNamed("replica"), "a new session has another's cookie")
			replicas++
			http.SetCookie(v, &http.Cookie{Name: "replica", Value: fmt.Sprint(replicas)})
			http.SetCookie(v, &http.Cookie{Name: "theme", Value: "light"})
		} else if cookie, err := v.Request.Cookie("replica"); assert.NoError(t, err) {
			assert.Contains(t, []string{"", cookie.Value}, replicaOf[session])
			replicaOf[session] = cookie.Value
		}
		mu.Unlock()
		v.Pass()
	})
	w.entry.Headers = map[string]string{"Cookie": "theme=dark"}
	m := serve(t, w.entry)
	for range 2 {
		requireWorks(t, m)
		assert.NoError(t, m.Disconnect(t.Context(), "s"))
	}
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, [2]int{2, 2}, [2]int{replicas, len(replicaOf)})
}
