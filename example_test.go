package clientmanager_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

type Team struct {
	Name string `json:"name"`
}

type Sprint struct {
	Name   string `json:"name"`
	Points int    `json:"points"`
}

// newBoard returns the server that the examples call.
func newBoard() *mcp.Server {
	board := mcp.NewServer(&mcp.Implementation{Name: "scrum-board"}, nil)
	mcp.AddTool(board, &mcp.Tool{Name: "get-sprint"},
		func(_ context.Context, _ *mcp.CallToolRequest, team Team) (*mcp.CallToolResult, Sprint, error) {
			if team.Name != "platform" {
				return nil, Sprint{}, fmt.Errorf("no team is called %s", team.Name)
			}
			return nil, Sprint{Name: "Sprint 14", Points: 34}, nil
		})
	return board
}

// Started with the argument "serve-board", this program is that server.
func init() {
	if len(os.Args) == 2 && os.Args[1] == "serve-board" {
		check(newBoard().Run(context.Background(), &mcp.StdioTransport{}))
		os.Exit(0)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

var quiet = &clientmanager.Options{Logger: slog.New(slog.DiscardHandler)}

func Example() {
	ctx := context.Background()
	board := newBoard()
	site := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return board }, nil))
	defer site.Close()
	boardURL := site.URL

	m := clientmanager.New(nil)
	defer m.Close()
	err := m.RegisterMany(
		clientmanager.ServerEntry{Name: "scrum-board", URL: boardURL},
		clientmanager.ServerEntry{Name: "files", Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
	)
	if err != nil {
		log.Panic(err)
	}
	sprint, err := clientmanager.Call[Sprint](ctx, m, "scrum-board", "get-sprint", Team{Name: "platform"})

	fmt.Println(sprint, err)
	fmt.Println("files was started:", m.IsConnected("files"))
	// Output:
	// {Sprint 14 34} <nil>
	// files was started: false
}

func ExampleManager_Register_stdio() {
	program, err := os.Executable()
	check(err)
	m := clientmanager.New(nil)
	defer m.Close() // stops the child and all that it started

	check(m.Register(clientmanager.ServerEntry{
		Name:    "scrum-board",
		Command: program,
		Args:    []string{"serve-board"},
		Env:     map[string]string{"DATABASE_URL": "postgres:///board"},
	}))
	tools, err := m.ListTools(context.Background(), "scrum-board")
	check(err)
	fmt.Println(tools[0].Name)
	// Output: get-sprint
}

func ExampleManager_Register_http() {
	board := newBoard()
	site := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return board }, nil))
	defer site.Close()
	m := clientmanager.New(nil)
	defer m.Close()

	check(m.Register(clientmanager.ServerEntry{
		Name:    "scrum-board",
		URL:     site.URL,
		Headers: map[string]string{"Authorization": "Bearer s3cret"},
		Policy:  clientmanager.Policy{CallTimeout: 5 * time.Second},
	}))
	res, err := m.CallTool(context.Background(), "scrum-board", "get-sprint", map[string]string{"name": "platform"})
	check(err)
	fmt.Println(res.Content[0].(*mcp.TextContent).Text)
	// Output: {"name":"Sprint 14","points":34}
}

func ExampleManager_Register_inMemory() {
	m := clientmanager.New(nil)
	defer m.Close()
	check(m.Register(clientmanager.ServerEntry{Name: "scrum-board", Server: newBoard()}))
	fmt.Println(clientmanager.Call[Sprint](context.Background(), m, "scrum-board", "get-sprint", Team{Name: "platform"}))
	// Output: {Sprint 14 34} <nil>
}

func ExampleBind() {
	m := clientmanager.New(nil)
	defer m.Close()
	check(m.Register(clientmanager.ServerEntry{Name: "scrum-board", Server: newBoard()}))

	getSprint := clientmanager.Bind[Team, Sprint](m, "scrum-board", "get-sprint", clientmanager.Idempotent())
	fmt.Println(getSprint(context.Background(), Team{Name: "platform"}))
	fmt.Println(getSprint(context.Background(), Team{Name: "sales"}))
	// Output:
	// {Sprint 14 34} <nil>
	// { 0} no team is called sales
}

// A caller can go on without a neighbour, and knows what became of its call.
func Example_gracefulDegradation() {
	ctx := context.Background()
	m := clientmanager.New(quiet)
	defer m.Close()
	check(m.Register(clientmanager.ServerEntry{Name: "scrum-board", Command: "not-installed"}))

	sprint, err := clientmanager.Call[Sprint](ctx, m, "scrum-board", "get-sprint", Team{Name: "platform"})
	var toolErr *clientmanager.ToolError
	var rpcErr *jsonrpc.Error
	switch {
	case err == nil:
		fmt.Println("points:", sprint.Points)
	case errors.Is(err, clientmanager.ErrUnavailable):
		fmt.Println("it did not run; going on without it")
	case errors.Is(err, clientmanager.ErrOutcomeUnknown):
		fmt.Println("it may have run; check before trying again")
	case errors.As(err, &toolErr):
		fmt.Println("the tool says:", toolErr)
	case errors.As(err, &rpcErr):
		fmt.Println("the server refuses, with code", rpcErr.Code)
	default:
		fmt.Println("bad arguments, or an answer that is no Sprint:", err)
	}
	// Output: it did not run; going on without it
}

// A test overrides production wiring, and then simulates an outage.
func ExampleManager_ConnectInMemory() {
	ctx := context.Background()
	m := clientmanager.New(quiet)
	defer m.Close()
	check(m.Register(clientmanager.ServerEntry{Name: "scrum-board", URL: "https://board.example.com/mcp"}))
	getSprint := clientmanager.Bind[Team, Sprint](m, "scrum-board", "get-sprint")

	clientEnd, serverEnd := clientmanager.NewInMemoryPair()
	board, err := newBoard().Connect(ctx, serverEnd, nil)
	check(err)
	check(m.ConnectInMemory(ctx, "scrum-board", clientEnd))
	fmt.Println(getSprint(ctx, Team{Name: "platform"}))

	check(board.Close()) // the outage
	_, err = getSprint(ctx, Team{Name: "platform"})
	fmt.Println(errors.Is(err, clientmanager.ErrUnavailable))
	// Output:
	// {Sprint 14 34} <nil>
	// true
}

func ExampleLoadConfig() {
	m := clientmanager.New(nil)
	defer m.Close()

	reload := func(path string) error {
		entries, err := clientmanager.LoadConfig(path)
		if err != nil {
			return err // the running servers stay as they are
		}
		return m.Sync(entries...)
	}

	check(reload("testdata/configs/mixed.json"))
	fmt.Println(m.RegisteredServers())
	// Output: [cline fastmcp windsurf gemini tuned]
}

func ExampleInterceptor() {
	logCalls := func(next clientmanager.Invoker) clientmanager.Invoker {
		return func(ctx context.Context, req *clientmanager.Request) (mcp.Result, error) {
			res, err := next(ctx, req)
			fmt.Println(req.Server, req.Method, req.Name, err)
			return res, err
		}
	}
	m := clientmanager.New(&clientmanager.Options{Interceptors: []clientmanager.Interceptor{logCalls}})
	defer m.Close()

	check(m.Register(clientmanager.ServerEntry{Name: "scrum-board", Server: newBoard()}))
	_, err := m.CallTool(context.Background(), "scrum-board", "get-sprint", Team{Name: "platform"})
	check(err)
	// Output: scrum-board tools/call get-sprint <nil>
}
