package main

import (
	"bufio"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"sync"

	mcpgoclient "github.com/mark3labs/mcp-go/client"
	mcpgotransport "github.com/mark3labs/mcp-go/client/transport"
	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/segmentio/encoding/json"

	"github.com/mcp-suite/clientmanager"
)

var arguments = map[string]any{"team": "platform", "sprint": 14}

// A setup says how every contender reaches its server.
type setup struct {
	kind    string // "stdio" or "http" for a replay server, "sdk" for a real one on stdio, or "memory"
	version string
	addr    string // of the HTTP server
	tuned   bool   // the peers keep as many idle connections as they need
}

func (s setup) url() string { return "http://" + s.addr + "/mcp" }

func (s setup) peerHTTP() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if s.tuned {
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 1024
	}
	return &http.Client{Transport: transport}
}

// A client calls a tool and returns its text.
type client struct {
	call  func(tool string) string
	close func() error
}

// checked returns a call of the tool that stops the run at a wrong answer.
func (c client) checked(tool string) func() {
	name, want := "tool-"+tool, texts[tool]()
	return func() {
		if got := c.call(name); got != want {
			log.Panicf("%s answered %.80q", tool, got)
		}
	}
}

func checkVersion(got, want string) {
	if got != want {
		log.Panicf("negotiated %s, not %s", got, want)
	}
}

func newManager() *clientmanager.Manager {
	return clientmanager.New(&clientmanager.Options{Logger: slog.New(slog.DiscardHandler)})
}

func (s setup) manager() *clientmanager.Manager {
	entry := clientmanager.ServerEntry{Name: "s", ProtocolVersion: s.version}
	switch s.kind {
	case "http":
		entry.URL = s.url()
	case "memory":
		entry.Server = sdkServer()
	default:
		entry.Command, entry.Args = self, []string{"serve", s.kind}
	}
	m := newManager()
	check(m.Register(entry))
	checkVersion(must(m.Client(ctx, "s")).InitializeResult().ProtocolVersion, s.version)
	return m
}

func textOf(res *mcp.CallToolResult) string { return res.Content[0].(*mcp.TextContent).Text }

func viaManager(m *clientmanager.Manager) client {
	return client{func(tool string) string { return textOf(must(m.CallTool(ctx, "s", tool, arguments))) }, m.Close}
}

func (s setup) session() *mcp.ClientSession {
	var transport mcp.Transport
	switch s.kind {
	case "http":
		transport = &mcp.StreamableClientTransport{Endpoint: s.url(), HTTPClient: s.peerHTTP(), DisableStandaloneSSE: true}
	case "memory":
		ours, theirs := mcp.NewInMemoryTransports()
		must(sdkServer().Connect(ctx, theirs, nil))
		transport = ours
	default:
		transport = &mcp.CommandTransport{Command: exec.Command(self, "serve", s.kind)}
	}
	session := must(mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: s.version}))
	checkVersion(session.InitializeResult().ProtocolVersion, s.version)
	return session
}

func (s setup) viaSDK() client {
	session := s.session()
	return client{func(tool string) string {
		return textOf(must(session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})))
	}, session.Close}
}

// In memory, mcp-go can only call a server of its own.
func (s setup) viaMCPGo() client {
	var c *mcpgoclient.Client
	switch s.kind {
	case "http":
		c = must(mcpgoclient.NewStreamableHttpClient(s.url(), mcpgotransport.WithHTTPBasicClient(s.peerHTTP())))
	case "memory":
		c = must(mcpgoclient.NewInProcessClient(mcpgoServer()))
	default:
		c = must(mcpgoclient.NewStdioMCPClient(self, nil, "serve", s.kind))
	}
	check(c.Start(ctx))
	hello := mcpgo.InitializeParams{ProtocolVersion: s.version, ClientInfo: mcpgo.Implementation{Name: "bench"}}
	checkVersion(must(c.Initialize(ctx, mcpgo.InitializeRequest{Params: hello})).ProtocolVersion, s.version)
	return client{func(tool string) string {
		res := must(c.CallTool(ctx, mcpgo.CallToolRequest{Params: mcpgo.CallToolParams{Name: tool, Arguments: arguments}}))
		return res.Content[0].(mcpgo.TextContent).Text
	}, c.Close}
}

// floor is no MCP client: a raw write, a raw read and one decode.
func (s setup) floor() client {
	request := func(tool string) string {
		return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + tool + `"}}` + "\n"
	}
	decode := func(answer []byte) string {
		var v struct {
			Result struct{ Content []struct{ Text string } }
		}
		check(json.Unmarshal(answer, &v))
		return v.Result.Content[0].Text
	}
	if s.kind == "stdio" {
		server := startChild(s.kind)
		var reading sync.Mutex // every answer is the same, so any caller may take any
		return client{func(tool string) string {
			must(server.in.Write([]byte(request(tool))))
			reading.Lock()
			defer reading.Unlock()
			return decode(must(server.out.ReadSlice('\n')))
		}, func() error { server.stop(); return nil }}
	}
	type connection struct {
		net.Conn
		in *bufio.Reader
	}
	idle := make(chan connection, 1024)
	return client{func(tool string) string {
		var conn connection
		select {
		case conn = <-idle:
		default:
			conn.Conn = must(net.Dial("tcp", s.addr))
			conn.in = bufio.NewReader(conn.Conn)
		}
		defer func() { idle <- conn }()
		body := request(tool)
		must(fmt.Fprintf(conn, "POST /mcp HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
		return decode(readBody(conn.in))
	}, func() error { return nil }} // its connections end with the server
}
