package clientmanager

import "time"

// State is where a server stands.
type State string

// The states.
const (
	StateIdle       State = "idle"       // no session; the next call connects
	StateConnecting State = "connecting" // an attempt is under way
	StateConnected  State = "connected"
	StateDown       State = "down" // an attempt failed, the session was lost, or connections are refused
)

// Status is a snapshot of one server.
type Status struct {
	Server    string
	State     State
	Since     time.Time // when State last changed
	LastError error     `json:"-"` // cleared by the next answer
	InFlight  int       // calls under way, not counting those that MaxInFlight holds back

	// The counters run from when the name was registered. Neither a tool's
	// isError nor a cancellation is a failure.
	Calls, Failures, Connects uint64
}

// Status returns a snapshot of every server, in order of registration.
func (m *Manager) Status() []Status {
	servers := m.inOrder()
	all := make([]Status, len(servers))
	for i, srv := range servers {
		srv.mu.Lock()
		all[i] = srv.status
		srv.mu.Unlock()
	}
	return all
}

// IsConnected reports whether the manager holds a session with the server that
// is not known to be over. It sends nothing.
func (m *Manager) IsConnected(server string) bool {
	srv := m.lookup(server)
	if srv == nil {
		return false
	}
	srv.mu.Lock()
	defer srv.mu.Unlock()
	s := srv.liveLocked()
	return s != nil && s.client != nil
}
