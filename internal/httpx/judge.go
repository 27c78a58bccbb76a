package httpx

import (
	"maps"
	"net/http"
	"slices"
	"time"
)

// This file applies the rule to the requests that an origin carries.

const (
	// A handshake is ended when it has been silent for this long, even without proof, since
	// it locks its user out. An HTTP/1 connection that is in use cannot be probed.
	stuckTime = 4 * time.Second
	// A request that is given up sooner than this puts no stream in doubt.
	leastSilence = 100 * time.Millisecond
	// headStart is how long a failed request waits for its probe to get a connection.
	headStart = 10 * time.Millisecond
)

// A suspicion is the silence of requests, which has yet to be looked into.
type suspicion struct {
	by   *Reply // the latest of them; nil if no probe is needed
	sent moment // when that was sent
	// doubts is the moment at which the latest was sent that puts streams in doubt, or zero.
	doubts moment
}

// noteReply is told that the headers of r have come.
func (o *origin) noteReply(r *Reply, resp *http.Response) {
	o.isMultiplexed.Store(resp.ProtoMajor > 1)
	s := answered
	if resp.StatusCode >= http.StatusBadGateway && resp.StatusCode <= http.StatusGatewayTimeout {
		s = gatewayError
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	conn := r.flight.conn
	if conn == nil { // the transport does not report its connections
		return
	}
	r.flight.hasReply = true
	conn.heard.Store(o.now())
	r.body = heardBody{resp.Body, o, conn}
	resp.Body = &r.body
	if o.rule.judge(s, time.Now()) == move {
		o.movedAt = time.Now()
		o.investigateLocked(r, func(p *prober) { p.retireAll() })
	}
}

// noteFailure is told that r has ended without a reply. It reports whether the cause may be
// a connection that had died before r was sent.
func (o *origin) noteFailure(r *Reply) (mayBeStale bool) {
	o.mu.Lock()
	f, isGivenUp := r.flight, r.ctx.Err() != nil
	if !f.isSilent() || r.isEnded.Load() || r.client.ctx.Err() != nil || isGivenUp && (f.isJudged || r.request.IsStream) {
		o.mu.Unlock()
		return r.isEnded.Load()
	}
	o.suspicion.by, o.suspicion.sent = r, f.sent
	if !isGivenUp || time.Since(f.sentAt) >= leastSilence {
		o.suspicion.doubts = max(o.suspicion.doubts, f.sent)
	}
	if !isGivenUp && !o.isMultiplexed.Load() && o.rule.judge(reset, time.Now()) == move {
		o.movedAt, o.idle = time.Now(), 0
	}
	boarded := o.probeLocked()
	o.examineAtLocked(time.Now().Add(probeSpacing))
	o.mu.Unlock()
	if boarded != nil { // or the request's cancellation might take the last pooled connection
		select {
		case <-boarded:
		case <-time.After(headStart):
		}
	}
	return !isGivenUp
}

// examineAtLocked has examine called at the given time, or sooner.
func (o *origin) examineAtLocked(due time.Time) {
	switch {
	case o.examiner == nil:
		o.examiner = time.AfterFunc(time.Until(due), o.examine)
	case o.examineAt.IsZero() || due.Before(o.examineAt):
		o.examiner.Reset(time.Until(due))
	default:
		return
	}
	o.examineAt = due
}

// examine looks for requests that are overdue, and after the streams that are in doubt. It runs
// only while there may be any.
func (o *origin) examine() {
	o.mu.Lock()
	o.examineAt = time.Time{}
	var doubting []*Client
	if o.ctx.Err() == nil {
		o.findOverdueLocked(time.Now())
		doubting = o.updateDoubtsLocked(time.Now())
		o.probeLocked()
	}
	o.mu.Unlock()
	for _, c := range doubting {
		c.onDoubt()
	}
}

func (o *origin) findOverdueLocked(now time.Time) {
	for r := range o.open {
		f := &r.flight
		if !f.isSilent() {
			continue
		}
		switch waited := now.Sub(f.sentAt); {
		case waited < overdueTime: // many may be about to fall due, and one probe serves them all
			o.examineAtLocked(now.Add(max(overdueTime-waited, overdueTime/10)))
		case !f.isJudged:
			f.isJudged, o.suspicion = true, suspicion{r, max(o.suspicion.sent, f.sent), max(o.suspicion.doubts, f.sent)}
			if r.request.OpensSession {
				o.examineAtLocked(f.sentAt.Add(stuckTime))
			}
		case !r.request.OpensSession || o.hasSurvivorLocked(f.sent):
		case waited >= stuckTime:
			o.investigateLocked(r, (*prober).endStuckHandshakes)
			o.examineAtLocked(now.Add(stuckTime))
		default:
			o.examineAtLocked(f.sentAt.Add(stuckTime))
		}
	}
}

// probeLocked looks into the suspicion, if the rule allows that now. If it starts a probe,
// it returns a channel that is closed when that has a connection.
func (o *origin) probeLocked() (boarded <-chan struct{}) {
	r := o.suspicion.by
	switch {
	case r == nil:
	case !o.isMultiplexed.Load() && o.hasSurvivorLocked(o.suspicion.sent):
		o.suspicion.by = nil // a probe would get a connection that is known to work
	case !o.isMultiplexed.Load() && o.idle == 0:
		// A probe would only open another connection. A move costs nothing, and the count may be low.
		o.suspicion.by, o.movedAt = nil, time.Now()
	case o.isInvestigating || o.rule.judge(unanswered, time.Now()) != probe:
		o.examineAtLocked(time.Now().Add(probeSpacing / 4))
	default:
		o.suspicion.by = nil
		witness := newProbe()
		o.investigateLocked(r, func(p *prober) { p.testPool(witness) })
		return witness.boarded
	}
	return nil
}

// investigateLocked runs work in the background, unless other such work is under way. Its
// probes go where r went, with the values of r's context.
func (o *origin) investigateLocked(r *Reply, work func(*prober)) {
	if o.isInvestigating || o.ctx.Err() != nil {
		return
	}
	o.isInvestigating = true
	p := o.newProber(r)
	o.tasks.Go(func() {
		work(p)
		p.close()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.isInvestigating = false
	})
}

// updateDoubtsLocked returns the clients whose watches should now read for themselves.
//
// A stream is in doubt when a request has met silence, and neither the stream nor any other
// connection of that time has been heard since. It is also in doubt on a retired connection,
// which no request will test again.
func (o *origin) updateDoubtsLocked(now time.Time) (doubting []*Client) {
	survived := map[moment]bool{0: true}
	isUnsettled := func(f *flight, silence moment) bool {
		if _, known := survived[silence]; !known {
			survived[silence] = o.hasSurvivorLocked(silence)
		}
		return !survived[silence] && f.conn.born < silence
	}
	clients := map[*Client]bool{}
	for r := range o.open {
		f := &r.flight
		if !r.request.IsStream || f.conn == nil {
			continue
		}
		if !isUnsettled(f, f.doubtedBecause) {
			f.doubtedBecause = o.suspicion.doubts
		}
		switch {
		case !isUnsettled(f, f.doubtedBecause) && !f.conn.isRetired:
			f.doubtedAt = time.Time{}
			continue
		case f.doubtedAt.IsZero():
			f.doubtedAt, f.nextReading = now, now.Add(doubtPause(0))
		case !now.Before(f.nextReading):
			f.nextReading, clients[r.client] = now.Add(doubtPause(now.Sub(f.doubtedAt))), true
		}
		o.examineAtLocked(f.nextReading)
	}
	o.suspicion.doubts = 0
	return slices.Collect(maps.Keys(clients))
}

// endAll ends the requests for which isDead reports true. Their owners make them again.
func (o *origin) endAll(isDead func(*Reply) bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r := range o.open {
		if isDead(r) {
			r.isEnded.Store(true)
			r.cancel()
		}
	}
}
