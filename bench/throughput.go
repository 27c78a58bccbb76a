package main

import (
	"encoding/json"
	"fmt"
	"log"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

type row struct {
	title   string
	setup   setup
	callers int
	tool    string
	target  float64 // as a ratio to the faster peer; 0 for none
}

func rows() (rows []row) {
	for _, transport := range []struct {
		title, kind string
		targets     [3]float64
	}{
		{"stdio", "stdio", [3]float64{1.15, 1.5, 1.8}},
		{"HTTP", "http", [3]float64{0.95, 1.4, 1}},
		{"in-memory", "memory", [3]float64{1.25, 1, 1.6}},
	} {
		s := setup{kind: transport.kind, version: legacy}
		rows = append(rows,
			row{transport.title + ", one caller", s, 1, "64B", transport.targets[0]},
			row{transport.title + ", 64 callers", s, 64, "64B", transport.targets[1]},
			row{transport.title + ", 1 MiB", s, 1, "1MiB", transport.targets[2]})
	}
	return append(rows,
		row{"HTTP, 64 callers, peers' pools enlarged", setup{kind: "http", version: legacy, tuned: true}, 64, "64B", 0},
		row{"stdio, real go-sdk server", setup{kind: "sdk", version: legacy}, 1, "64B", 0},
		row{"stdio, " + stateless, setup{kind: "stdio", version: stateless}, 1, "64B", 0},
		row{"HTTP, " + stateless, setup{kind: "http", version: stateless}, 1, "64B", 0})
}

func throughput() {
	fmt.Print("\n| Calls a second | clientmanager | go-sdk | mcp-go | Floor | To go-sdk | To faster peer | Target |\n|---|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, r := range rows() {
		if wanted(r.title) {
			r.run()
		}
	}
}

func (r row) run() {
	s := r.setup
	if s.kind == "http" {
		server := startChild("http")
		defer server.stop()
		s.addr = server.addr()
	}
	clients := []client{viaManager(s.manager())}
	if *profile == "" {
		clients = append(clients, s.viaSDK(), s.viaMCPGo())
		if s.kind == "stdio" || s.kind == "http" {
			clients = append(clients, s.floor())
		}
	}
	var calls []func()
	for _, c := range clients {
		defer c.close() //nolint:errcheck // the figures are in
		calls = append(calls, c.checked(r.tool))
	}
	rates := race(r.callers, calls...)

	cells := make([]string, 7)
	for i, rate := range rates {
		cells[i] = fmt.Sprintf("%.0f", rate)
	}
	if len(rates) > 1 {
		ratio := rates[0] / max(rates[1], rates[2])
		cells[4], cells[5] = fmt.Sprintf("%.2f", rates[0]/rates[1]), fmt.Sprintf("%.2f", ratio)
		if r.target > ratio {
			cells[6] = fmt.Sprintf("%.2f, missed", r.target)
		} else if r.target > 0 {
			cells[6] = fmt.Sprintf("%.2f", r.target)
		}
	}
	fmt.Printf("| %s | %s |\n", r.title, strings.Join(cells, " | "))
}

// typed compares Call with the quickest decoding by hand after a bare SDK call.
func typed() {
	s := setup{kind: "stdio", version: legacy}
	m, session := s.manager(), s.session()
	defer m.Close()
	defer session.Close()
	var want document
	check(json.Unmarshal([]byte(texts["1MiB"]()), &want))
	verify := func(got document) {
		if n := len(want.Records); len(got.Records) != n || got.Records[n-1].ID != n-1 {
			log.Panic("wrong document")
		}
	}

	fmt.Print("\n| 1 MiB over stdio, calls a second | `Call[T]` | go-sdk, decoded by hand | Ratio |\n|---|--:|--:|--:|\n")
	for _, form := range []struct {
		title, tool string
		json        func(*mcp.CallToolResult) []byte
	}{
		{"`structuredContent`", "tool-structured", func(res *mcp.CallToolResult) []byte { return must(json.Marshal(res.StructuredContent)) }},
		{"JSON in text", "tool-1MiB", func(res *mcp.CallToolResult) []byte { return []byte(textOf(res)) }},
	} {
		rates := race(1,
			func() { verify(must(clientmanager.Call[document](ctx, m, "s", form.tool, arguments))) },
			func() {
				var got document
				check(json.Unmarshal(form.json(must(session.CallTool(ctx, &mcp.CallToolParams{Name: form.tool, Arguments: arguments}))), &got))
				verify(got)
			})
		fmt.Printf("| %s | %.0f | %.0f | %.2f |\n", form.title, rates[0], rates[1], rates[0]/rates[1])
	}
}
