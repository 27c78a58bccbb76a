package wire

// HopsKey is the key in _meta that counts the calls in a chain across servers.
const HopsKey = "clientmanager/hops"

// TraceKeys are the keys in _meta that carry a trace across servers.
var TraceKeys = [...]string{"traceparent", "tracestate", "baggage"}
