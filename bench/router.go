package main

import (
	"net/http"
	"net/http/httptest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/replica"
)

// router measures what replica.Router adds to a go-sdk server on loopback: to a request that it
// serves, and to one that it passes on to another replica.
func router() {
	calls := table{columns: []string{"Microseconds a call, over HTTP", "Without", "Served", "Ratio", "Passed on", "Ratio"}}
	for _, version := range []string{legacy, stateless} {
		if title := "router, " + version; wanted(title) {
			scores := routerCalls(version)
			cells := []string{title, whole(1e6 / scores[0].rate)}
			for _, s := range scores[1:] {
				cells = append(cells, whole(1e6/s.rate), ratio(scores[0].rate, s.rate))
			}
			calls.add(cells...)
		}
	}
}

func routerCalls(version string) []score {
	server := sdkServer()
	server.AddReceivingMiddleware(clientmanager.Relay)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: version == stateless})
	startReplica := func() *httptest.Server {
		site := httptest.NewUnstartedServer(nil)
		site.Config.Handler = must(replica.NewRouter("http://"+site.Listener.Addr().String(), []byte("the benchmark's key"))).Handler(handler)
		site.Start()
		return site
	}
	owner, other := startReplica(), startReplica()
	defer owner.Close()
	defer other.Close()

	sites := []http.Handler{handler, owner.Config.Handler}
	if version == legacy { // on the stateless protocol, only the answer to a question is passed on
		sites = append(sites, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Session-Id") == "" {
				owner.Config.Handler.ServeHTTP(w, r)
			} else {
				other.Config.Handler.ServeHTTP(w, r)
			}
		}))
	}
	var calls []func()
	for _, h := range sites {
		site := httptest.NewServer(h)
		defer site.Close()
		m := managerOf(clientmanager.ServerEntry{Name: "s", URL: site.URL, ProtocolVersion: version})
		defer m.Close()
		calls = append(calls, viaManager(m).checked("64B"))
	}
	return race(1, calls...)
}
