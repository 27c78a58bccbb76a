package fault

import "net/http"

// A Reason is why a request has failed, as far as its HTTP status tells. Reasons can be
// combined with |, which means either.
type Reason uint8

const (
	// BadRequest means that the server objects to what was asked.
	BadRequest Reason = 1 << iota
	// Credentials means that it objects to who is asking.
	Credentials
	// Quota means that this caller has asked too often.
	Quota
	// Outage means that the server, or the way to it, is in trouble.
	Outage

	// Temporary is the reasons after which the same request may well succeed in a moment.
	Temporary = Quota | Outage
	// Personal is the reasons that say nothing about other users.
	Personal = Credentials | Quota
)

// A meaning is what an HTTP status says of a request.
type meaning struct {
	reason Reason
	// notRun is set if the status proves that the request did not run. Any other may have
	// come from a gateway after the tool had started.
	notRun bool
	// fromGateway is set if the status often stands in for an answer that was lost.
	fromGateway bool
}

const statusClientClosed = 499 // nginx's, which some gateways pass on

// meaningOf is the one table of HTTP statuses.
func meaningOf(status int) meaning {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		return meaning{reason: Credentials, notRun: true}
	case http.StatusTooManyRequests:
		return meaning{reason: Quota, notRun: true}
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusNotAcceptable, http.StatusGone, http.StatusLengthRequired, http.StatusPreconditionFailed,
		http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusUnsupportedMediaType,
		http.StatusExpectationFailed, http.StatusMisdirectedRequest, http.StatusUpgradeRequired,
		http.StatusPreconditionRequired, http.StatusRequestHeaderFieldsTooLarge:
		return meaning{reason: BadRequest, notRun: true}
	case http.StatusTooEarly:
		return meaning{reason: Outage, notRun: true}
	case http.StatusConflict:
		return meaning{reason: Outage}
	case http.StatusRequestTimeout:
		return meaning{reason: Outage, fromGateway: true}
	case statusClientClosed:
		return meaning{reason: BadRequest, fromGateway: true}
	case http.StatusInternalServerError, http.StatusNotImplemented:
		return meaning{fromGateway: true}
	}
	switch status / 100 {
	case 4:
		return meaning{reason: BadRequest}
	case 5:
		return meaning{reason: Outage, fromGateway: true}
	}
	return meaning{fromGateway: status >= 600}
}

// OfStatus returns the failure of a request whose reply had the given status, and no answer.
// A reply that asks for a pause is the server's own, whatever its status.
func OfStatus(status int, asksForPause bool, err error) *Fault {
	means := meaningOf(status)
	f := &Fault{Status: status, NotRun: means.notRun, Err: err}
	if means.fromGateway && !asksForPause {
		f.Kind = Dropped
	}
	return f
}

// IsDueTo reports whether f has one of the reasons.
func (f *Fault) IsDueTo(reasons Reason) bool {
	if f.Status == 0 {
		return reasons&Outage != 0 && (f.Kind == Dropped || f.Kind == Unreachable)
	}
	return meaningOf(f.Status).reason&reasons != 0
}

// MayBeDueTo is IsDueTo, except that a 500 counts for every reason. Servers send it for a
// token that they cannot verify and for a method that they do not know, as well as in trouble.
func (f *Fault) MayBeDueTo(reasons Reason) bool {
	return f.IsDueTo(reasons) || f.Status == http.StatusInternalServerError
}
