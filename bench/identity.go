package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mcp-suite/clientmanager"
)

var credentials = map[string]string{"Authorization": "Bearer 0123456789abcdef0123456789abcdef"}

// identities measures what ServerEntry.Identity adds to a call, and what an identity
// holds while it makes no calls.
func identities() {
	transports := []struct {
		title string
		kind  kind
		idle  int // how many idle identities are measured
	}{{"HTTP", replayJSON, 1000}, {"in memory", inMemory, 1000}, {"stdio", replayStdio, 100}}

	calls := table{columns: []string{"Calls a second", "With `Identity`", "With `Headers`", "Ratio of time", "More allocations"}}
	for _, transport := range transports[:2] { // a child process has no headers
		for _, load := range []struct {
			title   string
			callers int
		}{{"one caller", 1}, {"64 callers", 64}} {
			title := "identity, " + transport.title + ", " + load.title
			if !wanted(title) {
				continue
			}
			scores := identityCalls(transport.kind, load.callers)
			cells := []string{title, whole(scores[0].rate)}
			if !profiling() {
				with, without := scores[0], scores[1]
				cells = append(cells, whole(without.rate), ratio(without.rate, with.rate), whole(with.allocs-without.allocs))
			}
			calls.add(cells...)
		}
	}

	held := table{columns: []string{"Held in this process by each", "Bytes", "Goroutines", "Descriptors"}}
	for _, transport := range transports {
		if title := "identity, " + transport.title + ", idle"; wanted(title) {
			each := idleIdentity(transport.kind, transport.idle)
			held.add(title, whole(each.bytes), fmt.Sprintf("%.2f", each.goroutines), fmt.Sprintf("%.2f", each.descriptors))
		}
	}
}

// identityCalls races an entry whose Identity function returns a header against one
// that has the same header in its Headers.
func identityCalls(k kind, callers int) []score {
	s := setup{kind: k, version: legacy}
	defer s.listen()()
	with, without := s.entry(), s.entry()
	with.Identity = func(context.Context) (clientmanager.Identity, error) {
		return clientmanager.Identity{Key: "user", Headers: credentials}, nil
	}
	without.Headers = credentials
	entries := []clientmanager.ServerEntry{with}
	if !profiling() {
		entries = append(entries, without)
	}
	var calls []func()
	for _, entry := range entries {
		m := managerOf(entry)
		defer m.Close()
		calls = append(calls, viaManager(m).checked("64B"))
	}
	return race(callers, calls...)
}

type userKey struct{}

func identityOfUser(ctx context.Context) (clientmanager.Identity, error) {
	return clientmanager.Identity{Key: fmt.Sprint("user-", ctx.Value(userKey{})), Headers: credentials}, nil
}

// idleIdentity returns the footprint of each of n identities that have made one call.
// In memory, that includes the server's end of the session.
func idleIdentity(k kind, n int) footprint {
	s := setup{kind: k, version: legacy}
	defer s.listen()()
	entry := s.entry()
	entry.Policy.MaxIdentities = n + 1
	entry.Identity = identityOfUser
	m := managerOf(entry) // its first identity pays for what they all share
	defer m.Close()
	return footprintOfEach(n, func() {
		for user := range n {
			must(m.CallTool(context.WithValue(ctx, userKey{}, user), entry.Name, "tool-64B", arguments))
		}
		if sessions := m.Status()[0].Sessions; sessions != n+1 {
			log.Panicf("%d sessions are open, not %d", sessions, n+1)
		}
	})
}
