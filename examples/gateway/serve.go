package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
	"github.com/mcp-suite/clientmanager/replica"
)

// This file is the pattern for a server that is replaced without losing a call.

// bothProtocols serves each caller on the protocol that it asks for. The SDK has 2026-07-28 only
// in a stateless handler, where a caller on an older protocol could not be asked a question.
func bothProtocols(server *mcp.Server) http.Handler {
	get := func(*http.Request) *mcp.Server { return server }
	sessions := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{SessionTimeout: time.Hour})
	stateless := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") >= "2026-07-28" {
			stateless.ServeHTTP(w, r)
		} else {
			sessions.ServeHTTP(w, r)
		}
	})
}

// serve serves handler until ctx ends, and then stops in an order that loses no call.
func serve(ctx context.Context, handler http.Handler, neighbours *clientmanager.Manager) error {
	leaveTime, err := time.ParseDuration(cmp.Or(os.Getenv("LEAVE_TIME"), "0s"))
	if err != nil {
		return fmt.Errorf("LEAVE_TIME: %w", err)
	}
	router, err := replica.NewRouter(os.Getenv("REPLICA_URL"), []byte(os.Getenv("REPLICA_KEY")))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", router.Handler(handler))
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		if ctx.Err() != nil {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		handler.ServeHTTP(w, r)
	})
	site := &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "localhost:8080"), Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- site.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	time.Sleep(leaveTime) // the balancer sees that /ready fails, and sends no more
	draining, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	drainErr := router.Drain(draining)
	stopping, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(drainErr, site.Shutdown(stopping), neighbours.Shutdown(stopping))
}
