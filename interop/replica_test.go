//go:build interop && unix

package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	cm "github.com/mcp-suite/clientmanager"
	ts "github.com/mcp-suite/clientmanager/internal/testserver"
	"github.com/mcp-suite/clientmanager/replica"
)

// This file has the replicas and their balancer, and deploy_test.go replaces them.

// runReplica serves until SIGTERM, if this process was started as a replica. Its tool "greet"
// calls a neighbour, which asks a question that is the call's number.
func runReplica() {
	addr, ledger := os.Getenv("REPLICA_ADDR"), ts.Journal(os.Getenv("REPLICA_LEDGER"))
	if addr == "" {
		return
	}
	neighbour := ts.New("", nil)
	ts.Add(neighbour, "ask", func(_ context.Context, req *mcp.CallToolRequest, a ts.Args) (string, error) {
		if answer := ts.AnswerIn(req); answer != nil {
			return fmt.Sprint("hello ", answer.Content["name"]), nil
		}
		return "", ts.Question(fmt.Sprint(a.N))
	})
	m := cm.New(nil)
	err := m.Register(cm.ServerEntry{
		Name: "neighbour", Server: neighbour, ProtocolVersion: statelessVersion, ClientOptions: &mcp.ClientOptions{ElicitationHandler: cm.AskCaller},
	})
	server := ts.New("", nil)
	server.AddReceivingMiddleware(cm.Propagate, cm.Relay)
	ts.Add(server, "greet", func(ctx context.Context, _ *mcp.CallToolRequest, a ts.Args) (string, error) {
		ledger.Write("began %d", a.N)
		return cm.Call[string](ctx, m, "neighbour", "ask", a)
	})
	sessions, stateless := ts.Handler(server, nil), ts.Handler(server, &mcp.StreamableHTTPOptions{Stateless: true})
	handler := auth.RequireBearerToken(verifyAnyUser, nil)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mcp-Protocol-Version") >= statelessVersion {
			stateless.ServeHTTP(w, r)
		} else {
			sessions.ServeHTTP(w, r)
		}
	}))
	router, routerErr := replica.NewRouter("http://"+addr, []byte("the key of the test's replicas"))
	if err := errors.Join(err, routerErr); err != nil {
		log.Fatal(err)
	}

	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	site := &http.Server{Addr: addr, Handler: router.Handler(handler)}
	go func() { _ = site.ListenAndServe() }()
	<-terminated.Done()
	stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err = errors.Join(router.Drain(ctx), site.Shutdown(ctx), m.Shutdown(ctx))
	if cancel(); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// verifyAnyUser accepts any token of the form "user/anything".
func verifyAnyUser(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	user, _, _ := strings.Cut(token, "/")
	return &auth.TokenInfo{UserID: user, Expiration: time.Now().Add(time.Hour)}, nil
}

// A fleet is three replicas behind nginx, which has the manual's configuration.
type fleet struct {
	t        *testing.T
	dir      string
	ledger   ts.Journal
	replicas []*daemon
	nginx    *daemon
}

func startFleet(t *testing.T) *fleet {
	f := &fleet{t: t, dir: t.TempDir(), ledger: ts.NewJournal(t)}
	for range 3 {
		f.replicas = append(f.replicas, f.startReplica())
	}
	f.nginx = startDaemon(t, func(port string) *exec.Cmd {
		f.writeConfig("127.0.0.1:" + port)
		return exec.Command("nginx", "-p", f.dir, "-e", "error.log", "-c", "nginx.conf")
	})
	return f
}

func (f *fleet) url() string { return "http://" + f.nginx.addr + "/mcp" }

func (f *fleet) startReplica() *daemon {
	return startDaemon(f.t, func(port string) *exec.Cmd {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), "REPLICA_ADDR=127.0.0.1:"+port, "REPLICA_LEDGER="+string(f.ledger), "GORACE=atexit_sleep_ms=0")
		return cmd
	})
}

func (f *fleet) writeConfig(addr string) {
	manual, err := os.ReadFile("../docs/deploying.md")
	require.NoError(f.t, err)
	var upstreams string
	for _, d := range f.replicas {
		upstreams += "server " + d.addr + "; "
	}
	site := string(regexp.MustCompile("(?s)```nginx(.*?)```").FindSubmatch(manual)[1])
	site = regexp.MustCompile(`(\s*server 10\.\S+;)+`).ReplaceAllString(site, upstreams)
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, "nginx.conf"), []byte(`
		daemon off; pid nginx.pid; error_log error.log notice; events {}
		http {
			access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
			`+strings.Replace(site, "listen 80;", "listen "+addr+";", 1)+`
		}`), 0o600))
}

// replaceOldest starts a new replica, and has nginx use it in place of the oldest, which it returns.
func (f *fleet) replaceOldest() *daemon {
	retiredWorkers := func() int {
		log, _ := os.ReadFile(filepath.Join(f.dir, "error.log"))
		return bytes.Count(log, []byte("gracefully shutting down"))
	}
	oldest, before := f.replicas[0], retiredWorkers()
	f.replicas = append(f.replicas[1:], f.startReplica())
	f.writeConfig(f.nginx.addr)
	require.NoError(f.t, f.nginx.running.Process.Signal(syscall.SIGHUP))
	ts.Eventually(f.t, "nginx to reload", func() bool { return retiredWorkers() > before })
	return oldest
}
