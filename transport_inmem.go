package clientmanager

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/mempipe"
)

var (
	errNoPair     = errors.New("the in-memory entry has no server yet; call ConnectInMemory, or register it with Server")
	errPairClosed = fault.New(fault.Lost, "the in-memory pair is closed; call ConnectInMemory with a new pair, "+
		"or register the entry with Server, which reconnects")
	errServerEnded = fault.New(fault.Lost, "the in-memory server closed the session")
)

const hintEndNotTaken = "the server has not taken its end of the pair; pass that end to Server.Connect or Server.Run"

// NewInMemoryPair returns two connected transports, one for
// [Manager.ConnectInMemory] and one for the server's Connect or Run. They may be
// connected in either order, and each only once.
func NewInMemoryPair() (client, server mcp.Transport) { return mempipe.New() }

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
		// A server's target changes only under the manager's mu, which is held.
		if old := m.servers[server]; old != nil && old.target.entry.Transport == TransportInMemory && old.target.entry.Server == nil {
			entry = old.target.entry
		}
		target := m.newTarget(entry)
		target.given = &givenEnd{transport: t}
		m.putLocked(target).synced = false
	})
	if err == nil {
		_, err = m.Client(ctx, server)
	}
	return err
}

// connectInMemory serves the entry's Server on a new pair, or takes the given end.
func connectInMemory(ctx context.Context, t *target) (*link, error) {
	if t.given != nil {
		return t.given.open(ctx, t)
	}
	if t.entry.Server == nil {
		return nil, errNoPair
	}
	ours, theirs := mempipe.New()
	served, err := t.entry.Server.Connect(ctx, theirs, nil)
	if err != nil {
		return nil, err
	}
	return newPairLink(ours, errServerEnded, func() {
		_ = ours.Close() // which cancels the server's handlers
		finishesWithin(t.policy.StopTimeout, func() { _ = served.Close() })
	}), nil
}

func newPairLink(end *mempipe.End, whenClosed *fault.Fault, release func()) *link {
	l := newTappedLink(pairConn{end, whenClosed}, release)
	l.silence = func() (hint, stderr string) {
		if end.PeerTaken() {
			return "", ""
		}
		return hintEndNotTaken, ""
	}
	return l
}

// A pairConn words the errors of a pair as faults.
type pairConn struct {
	*mempipe.End
	whenClosed *fault.Fault
}

func (c pairConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	msg, err := c.End.Read(ctx)
	if err != nil && ctx.Err() == nil {
		return nil, c.whenClosed
	}
	return msg, err
}

func (c pairConn) Write(ctx context.Context, msg jsonrpc.Message) error {
	switch err := c.End.Write(ctx, msg); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return notRun(err)
	}
	return c.whenClosed.WithNotRun(true)
}

// A givenEnd is the transport handed to ConnectInMemory, good for one session.
type givenEnd struct {
	transport mcp.Transport
	used      atomic.Bool
}

func (g *givenEnd) open(ctx context.Context, t *target) (*link, error) {
	if g.used.Swap(true) {
		return nil, errPairClosed
	}
	l, err := connectDial(ctx, t, func(context.Context) (mcp.Transport, error) { return g.transport, nil })
	if err != nil {
		return l, err
	}
	conn := l.connection()
	l.connection = func() mcp.Connection {
		ctx, cancel := context.WithCancel(context.Background())
		return &lentConn{conn, ctx, cancel}
	}
	return l, nil
}

// A lentConn survives Close. The SDK closes its connection when a handshake is
// refused, and the second handshake needs the same pair.
type lentConn struct {
	mcp.Connection
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *lentConn) Read(context.Context) (jsonrpc.Message, error) { return c.Connection.Read(c.ctx) }

func (c *lentConn) Close() error {
	c.cancel()
	return nil
}
