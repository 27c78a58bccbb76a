// Conformance is the client that the official conformance suite drives. For any
// scenario it lists the server's tools and calls each, through a manager.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcp-suite/clientmanager"
)

func main() {
	if err := run(context.Background(), os.Getenv("MCP_CONFORMANCE_SCENARIO"), os.Args[len(os.Args)-1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, scenario, url string) (err error) {
	entry := clientmanager.ServerEntry{Name: "suite", URL: url}
	switch {
	case strings.HasPrefix(scenario, "auth/"):
		if entry.OAuth, err = oauthFor(scenario); err != nil {
			return err
		}
	case strings.HasPrefix(scenario, "elicitation"):
		entry.ClientOptions = &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{}}, nil // the defaults are filled in
		}}
	}
	m := clientmanager.New(nil)
	defer m.Close()
	if err := m.Register(entry); err != nil {
		return err
	}
	tools, err := m.ListTools(ctx, entry.Name)
	for _, tool := range tools {
		if _, err := m.CallTool(ctx, entry.Name, tool.Name, map[string]int{"a": 2, "b": 3}); err != nil {
			return err
		}
	}
	return err
}

func oauthFor(scenario string) (auth.OAuthHandler, error) {
	var given struct {
		ID     string `json:"client_id"`
		Secret string `json:"client_secret"`
	}
	if err := json.Unmarshal([]byte(cmp.Or(os.Getenv("MCP_CONFORMANCE_CONTEXT"), "{}")), &given); err != nil {
		return nil, err
	}
	var credentials *oauthex.ClientCredentials
	if given.Secret != "" {
		credentials = &oauthex.ClientCredentials{ClientID: given.ID, ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: given.Secret}}
	}
	if strings.Contains(scenario, "client-credentials") {
		return extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: credentials})
	}
	// Neither URL is ever fetched. The suite expects the second as the client's ID.
	const callback, clientDocument = "http://127.0.0.1/callback", "https://conformance-test.local/client-metadata.json"
	return auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		RedirectURL:                    callback,
		AuthorizationCodeFetcher:       consent,
		PreregisteredClient:            credentials,
		ClientIDMetadataDocumentConfig: &auth.ClientIDMetadataDocumentConfig{URL: clientDocument},
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{RedirectURIs: []string{callback}},
		},
	})
}

// consent stands in for a browser: the suite's authorization page redirects at once.
func consent(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, args.URL, nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	callback, err := resp.Location()
	if err != nil {
		return nil, err
	}
	query := callback.Query()
	return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
}
