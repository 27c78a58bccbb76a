package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	mcpgoserver "github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	legacy    = "2025-11-25"
	stateless = "2026-07-28"
)

// A kind names a server, and the transport that reaches it. A replay server answers
// from memory at almost no cost, so that the client is what is measured.
type kind string

const (
	replayStdio  kind = "stdio"
	replayJSON   kind = "http-json"
	replayEvents kind = "http-events"
	sdkStdio     kind = "sdk"
	sdkCounting  kind = "sdk-http"
	withTasks    kind = "tasks"
	inMemory     kind = "memory"
)

func (k kind) isHTTP() bool { return k == replayJSON || k == replayEvents }

type record struct {
	ID     int      `json:"id"`
	Title  string   `json:"title"`
	Points float64  `json:"points"`
	Tags   []string `json:"tags"`
}

type document struct {
	Records []record `json:"records"`
}

func jsonOfSize(size int) func() string {
	return sync.OnceValue(func() string {
		var doc document
		for length := 0; length < size; {
			r := record{len(doc.Records), "Move the sprint board to the new schema", 3.5, []string{"backend", "migration"}}
			doc.Records, length = append(doc.Records, r), length+len(must(json.Marshal(r)))+1
		}
		return string(must(json.Marshal(doc)))
	})
}

// texts has the answer of each tool.
var texts = map[string]func() string{
	"64B":   func() string { return strings.Repeat("x", 64) },
	"1MiB":  jsonOfSize(1 << 20),
	"10MiB": jsonOfSize(10 << 20),
}

func sdkServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "bench"}, nil)
	for tool, text := range texts {
		server.AddTool(&mcp.Tool{Name: "tool-" + tool, InputSchema: json.RawMessage(`{"type":"object"}`)},
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text()}}}, nil
			})
	}
	return server
}

func mcpgoServer() *mcpgoserver.MCPServer {
	server := mcpgoserver.NewMCPServer("bench", "1")
	for tool, text := range texts {
		server.AddTool(mcpgo.NewTool("tool-"+tool), func(context.Context, mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			return mcpgo.NewToolResultText(text()), nil
		})
	}
	return server
}

var self = must(os.Executable())

// serve is the main function of a server process.
func serve(k kind) {
	switch k {
	case sdkStdio:
		check(sdkServer().Run(ctx, &mcp.StdioTransport{}))
	case sdkCounting:
		serveCounting()
		must(io.Copy(io.Discard, os.Stdin))
	case withTasks:
		serveTasks()
		must(io.Copy(io.Discard, os.Stdin))
	case replayStdio:
		replayOverStdio()
	case replayJSON, replayEvents:
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		fmt.Println(listener.Addr())
		go func() {
			for {
				go replayOverHTTP(must(listener.Accept()), k)
			}
		}()
		must(io.Copy(io.Discard, os.Stdin)) // until the parent lets go
	}
}

// A child is a server process that the benchmark talks to itself.
type child struct {
	in   io.WriteCloser
	out  *bufio.Reader
	stop func()
}

func startChild(k kind) child {
	cmd := exec.Command(self, "serve", string(k))
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	return child{in, bufio.NewReaderSize(out, 2<<20), func() { _, _ = in.Close(), cmd.Wait() }}
}

func (c child) addr() string { return strings.TrimSpace(must(c.out.ReadString('\n'))) }

var results sync.Map // method or tool -> its encoded result

// replay answers a request from memory, in three pieces. A notification gets none.
func replay(request []byte) [][]byte {
	field := func(key, ends string) []byte {
		_, rest, _ := bytes.Cut(request, []byte(key))
		return rest[:max(bytes.IndexAny(rest, ends), 0)]
	}
	id, name := field(`"id":`, ",}"), field(`"method":"`, `"`)
	if len(id) == 0 {
		return nil
	}
	if string(name) == "tools/call" {
		name = field(`"name":"tool-`, `"`)
	}
	result, ok := results.Load(string(name))
	if !ok {
		result = fmt.Appendf(nil, ",\"result\":%s}\n", resultOf(string(name)))
		results.Store(string(name), result)
	}
	return [][]byte{[]byte(`{"jsonrpc":"2.0","id":`), id, result.([]byte)}
}

func resultOf(name string) string {
	switch name {
	case "initialize":
		return `{"protocolVersion":"` + legacy + `","capabilities":{"tools":{}},"serverInfo":{"name":"replay","version":"1"}}`
	case "server/discover":
		return `{"resultType":"complete","supportedVersions":["` + stateless + `"],"capabilities":{"tools":{}}}`
	case "structured":
		return `{"content":[],"structuredContent":` + texts["1MiB"]() + `}`
	}
	return `{"content":[{"type":"text","text":` + string(must(json.Marshal(texts[name]()))) + `}]}`
}

func replayOverStdio() {
	in, out := bufio.NewReaderSize(os.Stdin, 64<<10), bufio.NewWriterSize(os.Stdout, 64<<10)
	for {
		request, err := in.ReadSlice('\n')
		if err != nil {
			return
		}
		for _, piece := range replay(request) {
			must(out.Write(piece))
		}
		if in.Buffered() == 0 {
			check(out.Flush())
		}
	}
}

// replayOverHTTP speaks just enough HTTP/1.1, since net/http would cost as much as
// the clients that are being measured.
func replayOverHTTP(conn net.Conn, k kind) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for {
		request := readBody(in)
		if request == nil {
			return
		}
		var writes []net.Buffers
		switch answer := replay(request); {
		case answer == nil:
			writes = []net.Buffers{{[]byte("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")}}
		case k == replayEvents:
			writes = eventReply(answer)
		default:
			writes = jsonReply(answer)
		}
		for _, write := range writes {
			if _, err := write.WriteTo(conn); err != nil {
				return
			}
		}
	}
}

// jsonReply returns the one write of a reply that is plain JSON.
func jsonReply(answer [][]byte) []net.Buffers {
	head := "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: " + strconv.Itoa(lengthOf(answer)) + "\r\n\r\n"
	return []net.Buffers{append(net.Buffers{[]byte(head)}, answer...)}
}

const eventStart = "event: message\ndata: "

// eventReply returns the three writes of a reply that is an event stream. A server
// that streams sends the head before the tool runs, flushes the answer as a chunk,
// and only then ends the body.
func eventReply(answer [][]byte) []net.Buffers {
	const head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n"
	size := len(eventStart) + lengthOf(answer) + len("\n") // the answer ends its own line, and an empty line ends the event
	chunk := append(net.Buffers{fmt.Appendf(nil, "%x\r\n%s", size, eventStart)}, answer...)
	return []net.Buffers{{[]byte(head)}, append(chunk, []byte("\n\r\n")), {[]byte("0\r\n\r\n")}}
}

func lengthOf(pieces [][]byte) (length int) {
	for _, piece := range pieces {
		length += len(piece)
	}
	return length
}

// readBody reads an HTTP message and returns its body, or nil at the end.
func readBody(in *bufio.Reader) []byte {
	for length := 0; ; {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return nil
		}
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length = must(strconv.Atoi(string(bytes.TrimSpace(value))))
		}
		if len(line) == len("\r\n") {
			body := make([]byte, length)
			must(io.ReadFull(in, body))
			return body
		}
	}
}
