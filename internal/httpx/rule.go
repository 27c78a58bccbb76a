package httpx

import "time"

const (
	// A request is overdue when it has had no headers for this long. A slow tool looks
	// the same, so that is only a reason to ask.
	overdueTime  = time.Second
	probeSpacing = time.Second

	shortestPatience = 500 * time.Millisecond
	longestPatience  = 3 * time.Second
	slowestUpload    = 16 << 10 // bytes a second

	gatewayErrorsUntilMove = 3
)

// A sign is what one request has shown of an origin's connections.
type sign int

const (
	answered     sign = iota
	gatewayError      // the status was 502, 503 or 504
	unanswered        // it is overdue or was given up, on a reused connection that has brought nothing since
	reset             // a reused HTTP/1 connection broke before the reply began
)

// A verdict is what to do about a sign.
type verdict int

const (
	carryOn verdict = iota
	probe           // find out whether a pooled connection still answers
	move            // have new requests use new connections
)

// A rule decides when an origin's connections are suspect. It asks for as much evidence as an
// action can do harm: a probe costs a request, a move costs connections, and ending a stream
// can cost messages or a session.
type rule struct {
	gatewayErrors int // in a row
	lastProbe     time.Time
	lastMove      time.Time     // because of gateway errors
	roundTrip     time.Duration // of the latest probe that was answered
}

func (r *rule) judge(s sign, now time.Time) verdict {
	switch s {
	case answered:
		r.gatewayErrors = 0
	case gatewayError: // a balancer may keep a connection on a replica that is broken
		if r.gatewayErrors++; r.gatewayErrors >= gatewayErrorsUntilMove && now.Sub(r.lastMove) >= probeSpacing {
			r.gatewayErrors, r.lastMove = 0, now
			return move
		}
	case unanswered:
		if now.Sub(r.lastProbe) >= probeSpacing {
			r.lastProbe = now
			return probe
		}
	case reset: // the rest of the pool is likely to be half open too
		return move
	}
	return carryOn
}

// patience is how long a pooled connection may stay silent after a probe before requests move.
// It follows the round trip, so that a slow link does not make them move again and again.
func (r *rule) patience() time.Duration {
	return min(max(2*r.roundTrip, shortestPatience), longestPatience)
}

// timeForProof is how much longer it must stay silent, once a new connection has answered in
// the time took, to count as dead. The probe may be queued behind the bodies of other requests.
func timeForProof(took time.Duration, queuedBytes int) time.Duration {
	return time.Second + took + time.Duration(queuedBytes/slowestUpload)*time.Second
}

// doubtPause is the time until a watch reads for itself again, when its stream has been in
// doubt for so long. Nothing may ever settle the doubt, so the pauses grow.
func doubtPause(inDoubtFor time.Duration) time.Duration {
	return min(max(inDoubtFor/4, 2*time.Second), time.Minute)
}
