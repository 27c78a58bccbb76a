package main

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

// relay measures what the Relay middleware adds to a server's call that asks nothing. The
// caller could be asked, which on the stateless protocol gives the handler a goroutine.
func relay() {
	calls := table{columns: []string{"Microseconds a call, in memory", "With `Relay`", "Without", "Added", "More allocations"}}
	for _, version := range []string{legacy, stateless} {
		if title := "relay, " + version; wanted(title) {
			scores := relayCalls(version)
			with, without := 1e6/scores[0].rate, 1e6/scores[1].rate
			calls.add(title, whole(with), whole(without), whole(with-without), whole(scores[0].allocs-scores[1].allocs))
		}
	}
}

func relayCalls(version string) []score {
	with, without := sdkServer(), sdkServer()
	with.AddReceivingMiddleware(clientmanager.Relay)
	var calls []func()
	for _, server := range []*mcp.Server{with, without} {
		m := managerOf(clientmanager.ServerEntry{
			Name: "s", Server: server, ProtocolVersion: version,
			ClientOptions: &mcp.ClientOptions{ElicitationHandler: clientmanager.AskCaller},
		})
		defer m.Close()
		calls = append(calls, viaManager(m).checked("64B"))
	}
	return race(1, calls...)
}
