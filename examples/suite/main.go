// Suite runs an agile-metrics MCP server whose velocity tool calls three other
// servers: one over HTTP, one as a child process and one in memory. It then stops
// and restarts the HTTP one, to show what a caller sees. At the end, that server
// asks a question, which travels through agile-metrics to the client.
//
// The environment can override where the neighbours are:
//
//	SCRUM_BOARD_ADDR        where the example's scrum-board listens
//	SCRUM_BOARD_URL         where agile-metrics looks for scrum-board
//	TIME_TRACKING_URL       an HTTP server in place of the child process
//	DB_SCHEMA_EXPLORER_URL  an HTTP server in place of the one in memory
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

func main() {
	var err error
	if len(os.Args) > 1 && os.Args[1] == "time-tracking" { // this program is its own child
		err = newTimeTracking().Run(context.Background(), &mcp.StdioTransport{})
	} else {
		err = run(context.Background(), os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	board, addr, err := serveScrumBoard(cmp.Or(os.Getenv("SCRUM_BOARD_ADDR"), "127.0.0.1:0"))
	if err != nil {
		return err
	}
	defer board.Close()
	self, err := os.Executable()
	if err != nil {
		return err
	}

	// agile-metrics names its neighbours once. Nothing is started yet.
	neighbours := clientmanager.New(&clientmanager.Options{Logger: slog.New(slog.DiscardHandler)})
	defer neighbours.Close()
	askCaller := &mcp.ClientOptions{ElicitationHandler: clientmanager.AskCaller}
	err = neighbours.RegisterMany(
		orURL("SCRUM_BOARD_URL", clientmanager.ServerEntry{Name: "scrum-board", URL: "http://" + addr + "/mcp", ClientOptions: askCaller}),
		orURL("TIME_TRACKING_URL", clientmanager.ServerEntry{Name: "time-tracking", Command: self, Args: []string{"time-tracking"}}),
		orURL("DB_SCHEMA_EXPLORER_URL", clientmanager.ServerEntry{Name: "db-schema-explorer", Server: newSchemaExplorer()}),
	)
	if err != nil {
		return err
	}

	// Any MCP client could call agile-metrics. Here it is a second manager.
	client := clientmanager.New(nil)
	defer client.Close()
	agree := &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		fmt.Fprintf(out, "The client is asked:\n  %s Yes.\n", req.Params.Message) // a real one would ask its user
		return &mcp.ElicitResult{Action: "accept"}, nil
	}}
	if err := client.Register(clientmanager.ServerEntry{Name: "agile-metrics", Server: newAgileMetrics(neighbours), ClientOptions: agree}); err != nil {
		return err
	}

	// Refuse to start if a neighbour's tool no longer fits our types. A neighbour that
	// is only down is no reason to.
	if err := neighbours.Verify(ctx); errors.Is(err, clientmanager.ErrMismatch) {
		return err
	}

	if err := show(ctx, out, client, "All three neighbours are up"); err != nil {
		return err
	}
	if err := board.Close(); err != nil {
		return err
	}
	if err := show(ctx, out, client, "scrum-board is stopped"); err != nil {
		return err
	}
	restarted, _, err := serveScrumBoard(addr)
	if err != nil {
		return err
	}
	defer restarted.Close()
	if err := show(ctx, out, client, "scrum-board is back, and has forgotten its sessions"); err != nil {
		return err
	}

	outcome, err := clientmanager.Call[closing](ctx, client, "agile-metrics", "wrap-up", teamInput{Team: "platform"})
	if err == nil {
		fmt.Fprintf(out, "  sprint closed    %t\n", outcome.Closed)
	}
	return err
}

// orURL returns entry, unless the environment variable has a URL for it.
func orURL(variable string, entry clientmanager.ServerEntry) clientmanager.ServerEntry {
	if url := os.Getenv(variable); url != "" {
		return clientmanager.ServerEntry{Name: entry.Name, URL: url, ClientOptions: entry.ClientOptions}
	}
	return entry
}

func show(ctx context.Context, out io.Writer, client *clientmanager.Manager, title string) error {
	report, err := clientmanager.Call[velocityReport](ctx, client, "agile-metrics", "velocity", velocityInput{Team: "platform"})
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s:\n", title)
	if report.PointsPerSprint > 0 {
		fmt.Fprintf(out, "  points a sprint  %g\n", report.PointsPerSprint)
	}
	if report.HoursLogged > 0 {
		fmt.Fprintf(out, "  hours logged     %g\n", report.HoursLogged)
	}
	if len(report.Tables) > 0 {
		fmt.Fprintf(out, "  tables           %s\n", strings.Join(report.Tables, ", "))
	}
	for _, part := range report.LeftOut {
		fmt.Fprintf(out, "  left out         %s\n", part)
	}
	return nil
}
