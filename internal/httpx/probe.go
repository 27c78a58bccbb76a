package httpx

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp-suite/clientmanager/internal/callers"
	"github.com/mcp-suite/clientmanager/internal/wait"
)

// This file asks an origin whether its connections work. A probe is "OPTIONS *" without
// credentials. It names no resource, so no tool or tenant can make it slow, and any reply
// counts as an answer.

const (
	// A new connection gets this long to answer, and then two more tries with twice the time.
	firstProbeTimeout = 2 * time.Second
	probeTries        = 3

	retireTime     = 100 * time.Millisecond // for a probe to reach its HTTP/2 connection
	maxRetirements = 1024                   // in one move
)

// A prober sends the probes of one investigation. Closing it ends them.
type prober struct {
	origin  *origin
	ctx     context.Context
	cancel  context.CancelFunc
	request http.Request
	sending sync.WaitGroup
}

// newProber gives the probes the values of r's context, which a user's transport may need.
func (o *origin) newProber(r *Reply) *prober {
	p := &prober{origin: o, request: http.Request{
		Method: http.MethodOptions, URL: &url.URL{Scheme: o.scheme, Host: o.host, Opaque: "*"}, Host: r.client.host,
	}}
	p.ctx, p.cancel = context.WithCancel(callers.WithValues(o.ctx, r.ctx))
	return p
}

func (p *prober) close() {
	p.cancel()
	p.sending.Wait()
}

// A probeRequest is one probe. Its channels are closed in the order of the fields, as far as it gets.
type probeRequest struct {
	retires bool // its connection takes no request after it

	flight  flight // guarded by the origin's mu
	boarded chan struct{}
	written chan struct{}
	done    chan struct{}
	err     error // set before done is closed
	noConn  bool  // the transport failed to get a connection for it; as above
}

func newProbe() *probeRequest {
	return &probeRequest{boarded: make(chan struct{}), written: make(chan struct{}), done: make(chan struct{})}
}

// start sends a probe, which lasts until ctx ends.
func (p *prober) start(ctx context.Context, pr *probeRequest) {
	o := p.origin
	var asked atomic.Bool
	markBoarded, markWritten := sync.OnceFunc(func() { close(pr.boarded) }), sync.OnceFunc(func() { close(pr.written) })
	req := p.request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { asked.Store(true) },
		GotConn: func(info httptrace.GotConnInfo) {
			if !o.board(&pr.flight, info) {
				_ = socketOf(info.Conn).Close() // net/http then sends the probe on the next one
				return
			}
			if pr.retires {
				o.markRetired(&pr.flight)
			}
			markBoarded()
		},
		WroteHeaders: markWritten,
		PutIdleConn:  o.onPutIdle,
	}))
	req.Header, req.Close = http.Header{}, pr.retires
	p.sending.Go(func() {
		defer close(pr.done)
		resp, err := o.transport.RoundTrip(req)
		o.mu.Lock()
		if conn := pr.flight.conn; conn != nil {
			conn.users--
			if err == nil {
				conn.heard.Store(o.now())
				o.rule.roundTrip = time.Since(pr.flight.sentAt)
			}
		}
		o.mu.Unlock()
		if pr.err, pr.noConn = err, err != nil && asked.Load() && !wait.IsClosed(pr.boarded); err == nil {
			defer time.AfterFunc(lingerTime, func() { _ = resp.Body.Close() }).Stop()
			discard(resp)
		}
	})
}

// ask sends a probe, and returns why it had no answer within limit, or nil.
func (p *prober) ask(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(p.ctx, limit)
	defer cancel()
	pr := newProbe()
	p.start(ctx, pr)
	<-pr.done
	return pr.err
}

// isAnswered reports whether the server answers a probe.
func (p *prober) isAnswered() bool {
	for try := range probeTries {
		if err := p.ask(firstProbeTimeout << try); !errors.Is(err, context.DeadlineExceeded) {
			return err == nil
		}
	}
	return false
}

// staysSilent waits for up to d, and reports whether the probe is still on a reused connection
// that has brought nothing.
func (p *prober) staysSilent(pr *probeRequest, d time.Duration) bool {
	select {
	case <-pr.done:
	case <-time.After(d):
	}
	p.origin.mu.Lock()
	defer p.origin.mu.Unlock()
	return !wait.IsClosed(pr.done) && pr.flight.isSilent()
}

// testPool sends witness the way that the next request would go. If that connection stays
// silent, new requests move, which harms nothing. If it is still silent after a new
// one has answered twice, it is dead, and so are those of its time that are silent too.
func (p *prober) testPool(witness *probeRequest) {
	o := p.origin
	o.mu.Lock()
	patience := o.rule.patience()
	o.mu.Unlock()
	p.start(p.ctx, witness)
	if !p.staysSilent(witness, patience) {
		return
	}

	o.mu.Lock()
	o.movedAt, o.idle = time.Now(), 0
	moved, dead, queued := o.now(), witness.flight, 0
	for r := range o.open {
		if r.flight.conn == dead.conn && !r.flight.hasReply {
			queued += len(r.request.Body)
		}
	}
	o.mu.Unlock()
	p.retireAll()

	start := time.Now()
	if !p.isAnswered() || !p.staysSilent(witness, timeForProof(time.Since(start), queued)) || !p.isAnswered() || !p.staysSilent(witness, 0) {
		return
	}
	o.mu.Lock()
	dead.conn.isDead = true // for a transport that has gone on using it
	o.mu.Unlock()
	o.endAll(func(r *Reply) bool {
		conn := r.flight.conn
		return (r.request.IsStream || r.request.IsHarmless) && conn != nil && conn.born < moved && conn.heard.Load() < dead.sent
	})
}

// retireAll makes the HTTP/2 connections in the pool take no new requests. The requests
// that they carry go on.
func (p *prober) retireAll() {
	o := p.origin
	var last *connection // a transport that does not retire them gives the same one again
	start := o.now()
	for n := 0; n < maxRetirements && o.isMultiplexed.Load(); n++ {
		pr := newProbe()
		pr.retires = true
		ctx, cancel := context.WithTimeout(p.ctx, retireTime)
		p.start(ctx, pr)
		wait.ForClose(ctx, pr.written)
		cancel()
		<-pr.done

		o.mu.Lock()
		conn := pr.flight.conn
		o.mu.Unlock()
		if conn == nil || conn == last || conn.born > start {
			return
		}
		last = conn
	}
}

// endStuckHandshakes ends those that have been silent for stuckTime, if the server answers
// otherwise. A server that was only busy gets a moment to answer them too.
func (p *prober) endStuckHandshakes() {
	if p.ask(firstProbeTimeout) == nil && wait.Sleep(p.ctx, shortestPatience) {
		p.origin.endAll(func(r *Reply) bool {
			f := &r.flight
			return r.request.OpensSession && f.isSilent() && time.Since(f.sentAt) >= stuckTime && !p.origin.hasSurvivorLocked(f.sent)
		})
	}
}
