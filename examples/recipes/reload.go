package recipes

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager"
)

// managerFor returns a manager whose servers come from a file, and pass their questions on.
func managerFor(path string) (*clientmanager.Manager, error) {
	m := clientmanager.New(&clientmanager.Options{ConfigureEntry: func(e *clientmanager.ServerEntry) {
		e.ClientOptions = &mcp.ClientOptions{ElicitationHandler: clientmanager.AskCaller}
	}})
	return m, reload(m, path)
}

func reload(m *clientmanager.Manager, path string) error {
	entries, err := clientmanager.LoadConfig(path)
	if err != nil {
		return err // the running servers stay as they are
	}
	return m.Sync(entries...)
}

// keepReloading reloads the file on SIGHUP, and when it has changed, until ctx ends.
func keepReloading(ctx context.Context, m *clientmanager.Manager, path string) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	var loaded []byte
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangUps:
		case <-time.After(2 * time.Second):
			current, _ := os.ReadFile(path) // reload says what is wrong with it
			if bytes.Equal(current, loaded) {
				continue
			}
			loaded = current
		}
		if err := reload(m, path); err != nil {
			slog.Warn("keeping the old servers", "error", err)
		}
	}
}
