// Gateway is an MCP server that offers its neighbours' tools as its own, and calls
// them with each user's own credentials. The part to copy is gateway.go.
//
// This file stands in for the rest of a deployment: a neighbour, a store of tokens,
// and two users. It starts the gateway, and calls it as each of them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

// verifyUser stands in for your identity provider.
func verifyUser(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	user, ok := map[string]string{"ann-at-gateway": "ann", "bob-at-gateway": "bob", "cy-at-gateway": "cy"}[token]
	if !ok {
		return nil, auth.ErrInvalidToken
	}
	return &auth.TokenInfo{UserID: user, Expiration: time.Now().Add(time.Hour)}, nil
}

// notesToken stands in for your store of the tokens that notes has issued.
func notesToken(_ context.Context, user string) (string, error) {
	token, ok := map[string]string{"ann": "ann-at-notes", "bob": "bob-at-notes", serviceAccount: "gateway-at-notes"}[user]
	if !ok {
		return "", errors.New("the user has not linked an account at notes")
	}
	return token, nil
}

// newNotes returns the neighbour. Its tool reports progress, and finds the notes of
// whoever the token belongs to.
func newNotes() *mcp.Server {
	notes := map[string]string{"Bearer ann-at-notes": "buy milk", "Bearer bob-at-notes": "fix the roof"}
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "read"}, func(ctx context.Context, req *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		if token := req.Params.GetProgressToken(); token != nil {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: 1, Message: "searching"})
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: notes[req.Extra.Header.Get("Authorization")]}}}, nil, nil
	})
	return server
}

// signIn returns the entry by which a user reaches the gateway.
func signIn(user, gatewayURL string) clientmanager.ServerEntry {
	return clientmanager.ServerEntry{Name: user, URL: gatewayURL + "/mcp", Headers: map[string]string{"Authorization": "Bearer " + user + "-at-gateway"}}
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	neighbours := clientmanager.New(nil)
	defer neighbours.Close()
	notes := clientmanager.ServerEntry{Name: "notes", Server: newNotes(), Identity: asUser(notesToken), ClientOptions: relayQuestions}
	if err := neighbours.Register(notes); err != nil {
		return err
	}
	site := httptest.NewServer(newGateway(ctx, neighbours, verifyUser)) // use an http.Server of your own
	defer site.Close()

	users := clientmanager.New(nil)
	defer users.Close()
	if err := users.RegisterMany(signIn("ann", site.URL), signIn("bob", site.URL)); err != nil {
		return err
	}
	for tools, err := range users.WatchTools(ctx, "ann") { // until the gateway has heard from notes
		if err != nil {
			return err
		}
		if len(tools) > 0 {
			fmt.Fprintln(out, "the gateway offers", tools[0].Name)
			break
		}
	}
	for _, user := range users.RegisteredServers() {
		showProgress := clientmanager.WithProgress(func(p *mcp.ProgressNotificationParams) { fmt.Fprintf(out, "%s: %s...\n", user, p.Message) })
		note, err := clientmanager.Call[string](ctx, users, user, "notes.read", nil, showProgress)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s\n", user, note)
	}
	return nil
}
