package clientmanager

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/pool"
	"github.com/mcp-suite/clientmanager/internal/standin"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/transport/custom"
	"github.com/mcp-suite/clientmanager/internal/transport/inmem"
)

var (
	errNoPair     = errors.New("the in-memory entry has no server yet; call ConnectInMemory, or register it with Server")
	errPairClosed = fault.New(fault.Lost, "the in-memory pair is closed; call ConnectInMemory with a new pair, "+
		"or register the entry with Server, which reconnects")
)

// NewInMemoryPair returns two connected transports, one for
// [Manager.ConnectInMemory] and one for the server's Connect or Run. They may be
// connected in either order, and each only once.
func NewInMemoryPair() (client, server mcp.Transport) { return inmem.NewPair() }

// ConnectInMemory connects to the server at the other end of t. It needs no
// earlier Register, and replaces any entry of that name, so that a test can
// override production wiring. If that entry had only TransportInMemory to reach
// its server by, its other settings are kept.
//
// A pair connects once. When it has been closed, by either side, the server is
// unavailable until the next ConnectInMemory.
func (m *Manager) ConnectInMemory(ctx context.Context, server string, t mcp.Transport) error {
	if isNil(t) {
		return invalidEntry(server, errors.New("the transport is nil"))
	}
	entry := ServerEntry{Name: server, Transport: TransportInMemory}
	err := m.update([]ServerEntry{entry}, func() {
		if old := m.servers[server]; old != nil && old.connector.entry.Transport == TransportInMemory && old.connector.entry.Server == nil {
			entry = old.connector.entry
		}
		c := m.newConnector(entry)
		c.given = &givenTransport{transport: t}
		m.putLocked(c).synced = false
	})
	if err == nil {
		_, err = m.Client(ctx, server)
	}
	return err
}

// A givenTransport is the one handed to ConnectInMemory, good for one session.
type givenTransport struct {
	transport mcp.Transport
	used      atomic.Bool
}

func init() {
	standin.TakeOver = func(manager any, name string, accept inmem.Acceptor) (undo func(), err error) {
		m, entry := manager.(*Manager), ServerEntry{Name: name, Transport: TransportInMemory}
		err = m.update([]ServerEntry{entry}, func() { undo = m.takeOverLocked(entry, accept) })
		return undo, err
	}
}

func (m *Manager) takeOverLocked(entry ServerEntry, accept inmem.Acceptor) (undo func()) {
	var before server
	if old := m.servers[entry.Name]; old != nil {
		before = *old
		e := &old.connector.entry
		entry.Policy, entry.Headers, entry.Identity = e.Policy, e.Headers, e.Identity
		entry.ProtocolVersion, entry.ClientOptions, entry.ConfigureClient = e.ProtocolVersion, e.ClientOptions, e.ConfigureClient
	}
	c := m.newConnector(entry)
	c.accept = accept
	srv := m.putLocked(c)
	srv.synced = false

	return func() {
		var sessions []*pool.Session
		m.mu.Lock()
		switch {
		case m.servers[entry.Name] != srv || srv.connector != c || m.accepting.Err() != nil:
		case before.connector == nil:
			sessions, _ = m.removeLocked(entry.Name)
		default:
			srv.connector, srv.synced = before.connector, before.synced
			sessions = srv.pool.Retarget(before.connector.newTarget(m.policy))
		}
		m.mu.Unlock()
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		pool.Drain(ended, sessions)
	}
}

// openInMemory serves the entry's server on a new pair, or takes the given transport.
func (c *connector) openInMemory(ctx context.Context, settings transport.Settings) (transport.Conn, error) {
	switch {
	case c.given != nil && c.given.used.Swap(true):
		return nil, errPairClosed
	case c.given != nil:
		dial := func(context.Context) (mcp.Transport, error) { return c.given.transport, nil }
		return c.openCustom(ctx, dial, custom.Options{WhenClosed: errPairClosed, SilentHint: "perhaps " + inmem.HintEndNotTaken}, settings)
	case c.accept != nil:
		return inmem.Open(ctx, c.accept, c.header(), settings)
	case c.entry.Server != nil:
		accept := func(ctx context.Context, end mcp.Transport) (*mcp.ServerSession, error) {
			return c.entry.Server.Connect(ctx, end, nil)
		}
		return inmem.Open(ctx, accept, c.header(), settings)
	}
	return nil, errNoPair
}

// openDialed connects over what the entry's Dial returns.
func (c *connector) openDialed(ctx context.Context, settings transport.Settings) (transport.Conn, error) {
	dial := func(ctx context.Context) (mcp.Transport, error) {
		t, err := c.entry.Dial(ctx)
		if err == nil && isNil(t) {
			err = errors.New("the Dial function returned no transport")
		}
		return t, err
	}
	return c.openCustom(ctx, dial, custom.Options{WhenClosed: custom.ErrClosed, Reconnects: true}, settings)
}

// openCustom connects over a user's transport. If that is one end of our own pair,
// it keeps the pair's proof of what was not delivered.
func (c *connector) openCustom(ctx context.Context, dial func(context.Context) (mcp.Transport, error),
	opts custom.Options, settings transport.Settings,
) (transport.Conn, error) {
	conn, err := custom.Connect(ctx, dial, settings)
	if err != nil {
		return nil, err
	}
	if end, ok := conn.(*inmem.End); ok {
		return inmem.Wrap(end, c.header(), opts.WhenClosed, settings), nil
	}
	return custom.Wrap(conn, opts, settings), nil
}
