package clientmanager

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/proc"
	"github.com/mcp-suite/clientmanager/internal/wire"
)

const (
	exitGrace   = time.Second // from a pipe closing to the exit that explains it
	quotedBytes = 512         // of a child's output, in an error or a log line
)

// connectStdio starts the entry's command and talks to it over its pipes.
func connectStdio(t *target, log *slog.Logger) (*link, error) {
	e := &t.entry
	child, err := proc.Start(proc.Spec{
		Command: e.Command, Args: e.Args, Env: proc.Environ(e.Env, e.InheritEnv), Dir: e.Dir,
		Stderr: func(line []byte) {
			if log.Enabled(context.Background(), slog.LevelDebug) {
				log.Debug("stderr of an MCP server", "line", string(line))
			}
		},
	})
	if err != nil {
		return nil, err
	}
	c := &stdioConn{child: child, output: countingReader{child: child}, turn: make(chan struct{}, 1)}
	level := slog.LevelWarn // for the first line only
	c.messages = wire.NewMessageReader(&c.output, t.policy.MaxMessageBytes, func(line []byte) {
		log.Log(context.Background(), level, "skipped noise on the stdout of an MCP server",
			"line", string(line[:min(len(line), quotedBytes)]))
		level = slog.LevelDebug
	})
	l := newTappedLink(c, func() { child.Stop(t.policy.StopTimeout) })
	l.heard = c.output.bytes.Load
	l.silence = func() (hint, stderr string) { return "", child.Stderr() }
	return l, nil
}

// A stdioConn reads and writes on its callers' goroutines, and has none itself.
type stdioConn struct {
	child    *proc.Process
	output   countingReader
	messages *wire.MessageReader

	turn   chan struct{} // a lock that a caller can stop waiting for; guards the rest
	buf    []byte
	broken *fault.Fault // why nothing more may be written
}

func (c *stdioConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	msg, err := c.messages.Next()
	switch {
	case err == nil:
		return msg, nil
	case errors.Is(err, wire.ErrTooLarge):
		return nil, &fault.Fault{Kind: fault.Flooded, Err: err, Stderr: c.child.Stderr()}
	case errors.Is(err, os.ErrClosed):
		return nil, errClosedByUser
	}
	return nil, c.lost(ctx, "stdout")
}

func (c *stdioConn) Write(ctx context.Context, msg jsonrpc.Message) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return notRun(ctx.Err())
	}
	if c.broken != nil {
		return c.broken.WithNotRun(true)
	}
	line := append(wire.Append(c.buf[:0], msg), '\n')
	if cap(line) <= 64<<10 {
		c.buf = line
	}
	n, err := c.child.Write(ctx, line)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded) && n == 0:
		return notRun(ctx.Err())
	case ctx.Err() != nil:
		c.broken = fault.New(fault.Expired, "the process stopped reading in the middle of a message")
	case errors.Is(err, os.ErrClosed):
		c.broken = errClosedByUser
	default:
		c.broken = c.lost(ctx, "stdin")
	}
	return c.broken.WithNotRun(n == 0)
}

// lost explains why a pipe closed, by the child's exit if that follows.
func (c *stdioConn) lost(ctx context.Context, pipe string) *fault.Fault {
	ctx, cancel := context.WithTimeout(ctx, exitGrace)
	defer cancel()
	text, exited := c.child.Exit(ctx)
	if !exited {
		text = "process closed its " + pipe
	}
	stderr := c.child.Stderr()
	if stderr != "" {
		text += ": " + fault.OneLine(stderr[max(0, len(stderr)-quotedBytes):])
	}
	return &fault.Fault{Kind: fault.Lost, Err: errors.New(text), Stderr: stderr}
}

func (c *stdioConn) Close() error {
	c.child.HangUp()
	return nil
}

func (*stdioConn) SessionID() string { return "" }

type countingReader struct {
	child *proc.Process
	bytes atomic.Uint64
}

func (r *countingReader) Read(b []byte) (int, error) {
	n, err := r.child.Read(b)
	r.bytes.Add(uint64(n))
	return n, err
}
