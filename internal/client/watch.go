package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp-suite/clientmanager/internal/fault"
	"github.com/mcp-suite/clientmanager/internal/transport"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// ErrCannotWatch means that a server does not report changes to a [Topic].
var ErrCannotWatch = errors.New("the server cannot report changes")

// A Topic is what a watch follows: the list of tools, or else one resource.
type Topic struct {
	IsTools bool
	URI     string
}

// A Watch follows a Topic on one session.
type Watch struct {
	// Changed gets a value when the topic has changed, or may have.
	Changed chan struct{}
	// Doubted gets a value now and then while a change might go unreported.
	Doubted chan struct{}

	client   *Client
	shared   *subscription
	listener transport.Listener // nil if the transport needs none
	release  func()             // lets go of the listener's stream
	refusal  atomic.Pointer[refusal]
}

// A subscription is the one request for a topic's changes that all its watches share.
type subscription struct {
	topic     Topic
	watches   map[*Watch]struct{} // guarded by the mu of the session's subscriptions
	confirmed atomic.Bool         // the server has it

	turn      chan struct{} // a lock that orders the requests; guards the rest
	requested bool          // the server may have got a resources/subscribe
	listening *listening    // on the stateless protocol
}

// subscriptions holds those of one session.
type subscriptions struct {
	mu      sync.Mutex
	byTopic map[Topic]*subscription
	listens map[int64]*listenRequest
	closed  bool
}

// A refusal is why a server will not report changes. It matches [ErrCannotWatch], and
// not the server's error, which is no answer to any call of the user's.
type refusal struct {
	reason  string
	mayPass bool // it was an internal error, though some servers word every refusal so
}

func (r *refusal) Error() string { return fmt.Sprint(ErrCannotWatch, ": ", r.reason) }
func (r *refusal) Unwrap() error { return ErrCannotWatch }

// refusalIn tells a server that will not subscribe from one that is in trouble, for
// which it returns nil.
func refusalIn(f *fault.Fault) *refusal {
	if f.Kind != fault.Answered || f.BlamesSession || f.MayBeDueTo(fault.Temporary|fault.Credentials) || f.Status >= http.StatusInternalServerError {
		return nil
	}
	return &refusal{"it refuses the subscription: " + f.Error(), errors.Is(f, errInternal)}
}

// Watch subscribes to a topic. If the server cannot report changes to it, that is
// no error here, and the Watch's Refusal says so. Stop must be called on the Watch.
func (c *Client) Watch(ctx context.Context, a *transport.Attempt, topic Topic) (*Watch, error) {
	w := c.join(topic)
	var err error
	switch offered := c.Capabilities(); {
	case !topic.IsTools && (offered.Resources == nil || !offered.Resources.Subscribe):
		w.refusal.Store(&refusal{reason: "it offers no subscriptions to resources"})
	case c.stateless.Load():
		wanted := &mcp.NotificationSubscriptions{ToolsListChanged: topic.IsTools}
		if !topic.IsTools {
			wanted.ResourceSubscriptions = []string{topic.URI}
		}
		err = w.listen(ctx, &mcp.SubscriptionsListenParams{Meta: c.meta, Notifications: wanted})
	default:
		err = w.subscribe(ctx, a)
	}
	if err != nil {
		w.Stop()
		return nil, err
	}
	return w, nil
}

func (c *Client) join(topic Topic) *Watch {
	all := &c.subscriptions
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byTopic == nil {
		all.byTopic = map[Topic]*subscription{}
	}
	if all.byTopic[topic] == nil {
		all.byTopic[topic] = &subscription{topic: topic, watches: map[*Watch]struct{}{}, turn: make(chan struct{}, 1)}
	}
	w := &Watch{Changed: make(chan struct{}, 1), Doubted: make(chan struct{}, 1), client: c, shared: all.byTopic[topic], release: func() {}}
	w.shared.watches[w] = struct{}{}
	return w
}

func (s *subscription) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fault.Interrupted(ctx)
	}
}

func (s *subscription) endTurn() { <-s.turn }

// subscribe subscribes on the protocols that have sessions.
func (w *Watch) subscribe(ctx context.Context, a *transport.Attempt) error {
	c, shared := w.client, w.shared
	if listener, ok := c.Link.Conn.(transport.Listener); ok {
		w.listener, w.release = listener, listener.Listen(ctx)
	}
	if shared.topic.IsTools || w.Refusal() != nil {
		return nil
	}
	if err := shared.takeTurn(ctx); err != nil {
		return err
	}
	defer shared.endTurn()
	if shared.confirmed.Load() {
		return nil
	}
	_, err := c.Send(ctx, a, &mcp.SubscribeParams{URI: shared.topic.URI})
	shared.confirmed.Store(err == nil)
	shared.requested = shared.requested || err == nil || ctx.Err() != nil && a.MayHaveRun()
	if refused := refusalIn(fault.Of(err)); refused != nil {
		w.refusal.Store(refused)
		return nil
	}
	return err
}

// Refusal returns an error that matches [ErrCannotWatch] once the server is known
// not to report changes to this Watch, and nil until then.
func (w *Watch) Refusal() error {
	if w.listener != nil && !w.listener.CanListen() {
		return &refusal{reason: "it has no stream to send them on"}
	}
	if refused := w.refusal.Load(); refused != nil {
		return refused
	}
	return nil
}

// IsConfirmed reports whether the server has agreed to report changes.
func (w *Watch) IsConfirmed() bool { return w.shared.confirmed.Load() && w.Refusal() == nil }

// Stop ends the Watch, and the subscription if no other Watch shares it.
func (w *Watch) Stop() {
	defer w.release()
	all, shared := &w.client.subscriptions, w.shared
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(shared.watches) == 1 {
		shared.turn <- struct{}{} // nobody else has it, and whoever joins now waits for it
		all.mu.Unlock()
		w.client.unsubscribe(shared)
		all.mu.Lock()
		shared.endTurn()
	}
	delete(shared.watches, w)
	if len(shared.watches) == 0 {
		delete(all.byTopic, shared.topic)
	}
}

func (c *Client) unsubscribe(s *subscription) {
	s.stopListening()
	s.confirmed.Store(false)
	if !s.requested {
		return
	}
	s.requested = false
	ctx, cancel := wait.WithLimit(c.ctx, c.Link.StopTimeout)
	defer cancel()
	if _, err := c.Send(ctx, &transport.Attempt{Background: true}, &mcp.UnsubscribeParams{URI: s.topic.URI}); err != nil {
		c.Link.Log.Debug("cannot unsubscribe from a resource of an MCP server", "error", err)
	}
}

// signal wakes the watches of a topic. refused is why no change will be reported to
// them, or nil.
func (all *subscriptions) signal(topic Topic, refused *refusal) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.byTopic[topic]; s != nil {
		s.signalLocked(refused)
	}
}

// signalResource wakes the watches of the resource, and of each that it is within.
func (all *subscriptions) signalResource(uri string) {
	const maxParentLength = 2048 // so that a huge URI costs little
	all.signal(Topic{URI: uri}, nil)
	for end, parents := 0, uri+"/"; end < min(len(parents), maxParentLength); end++ {
		if strings.IndexByte(uriSeparators, parents[end]) >= 0 {
			all.signal(Topic{URI: uri[:end]}, nil)
			all.signal(Topic{URI: uri[:end] + "/"}, nil)
		}
	}
}

func (all *subscriptions) eachWatch(do func(*Watch)) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.byTopic {
		for w := range s.watches {
			do(w)
		}
	}
}

func (s *subscription) signalLocked(refused *refusal) {
	for w := range s.watches {
		w.refusal.CompareAndSwap(nil, refused)
		wait.Signal(w.Changed)
	}
}

func (all *subscriptions) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
}
