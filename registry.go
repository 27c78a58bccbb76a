package clientmanager

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/mcp-suite/clientmanager/internal/timeout"
)

var errNilManager = errors.New("cannot register with a nil *Manager; use New")

// Register names a server. It checks and copies the entry, and connects to
// nothing.
//
// Registering a name again replaces its entry without blocking: new calls use
// the new one, while running calls finish on the old session. An equal entry
// keeps its session. Pointers compare by identity, and an entry with Dial is
// never equal.
func (m *Manager) Register(entry ServerEntry) error { return m.RegisterMany(entry) }

// RegisterMany registers all the entries, or none and reports every bad one.
func (m *Manager) RegisterMany(entries ...ServerEntry) error {
	return m.update(entries, func() {
		for _, entry := range entries {
			m.putLocked(m.newTarget(entry)).synced = false
		}
	})
}

// Sync makes entries the whole list of servers that came from Sync, all or none.
// It is for reloading a file: it adds and replaces as [Manager.Register] does,
// and removes the rest, whose running calls finish. Servers registered in code
// are left alone, and win a clash of names.
func (m *Manager) Sync(entries ...ServerEntry) error {
	return m.update(entries, func() {
		listed := make(map[string]bool, len(entries))
		for _, entry := range entries {
			listed[entry.Name] = true
			if srv := m.servers[entry.Name]; srv == nil || srv.synced {
				m.putLocked(m.newTarget(entry)).synced = true
			}
		}
		for name, srv := range m.servers {
			if srv.synced && !listed[name] {
				delete(m.servers, name)
				srv.remove(ErrNotRegistered)
			}
		}
	})
}

// update calls apply with mu held, if the entries can be registered.
func (m *Manager) update(entries []ServerEntry, apply func()) error {
	if m == nil {
		return &Error{Err: errNilManager}
	}
	var errs []error
	seen := make(map[string]bool, len(entries))
	for _, entry := range entries {
		if problem := entry.problem(); problem != nil {
			errs = append(errs, invalidEntry(entry.Name, problem))
		} else if seen[entry.Name] {
			errs = append(errs, invalidEntry(entry.Name, errors.New("field Name is used twice")))
		}
		seen[entry.Name] = true
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return &Error{Err: ErrClosed}
	}
	apply()
	return nil
}

func (m *Manager) putLocked(t *target) *server {
	srv := m.servers[t.entry.Name]
	if srv == nil {
		m.added++
		srv = newServer(m, t, m.added)
		m.servers[srv.name] = srv
	} else {
		srv.retarget(t)
	}
	return srv
}

// take removes a server, and returns the sessions that have yet to stop. It does
// both under mu, so that Close finds each server either listed or removed.
func (m *Manager) take(name string) (sessions []*session, ok bool) {
	if m == nil {
		return nil, false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	srv, ok := m.servers[name]
	if !ok {
		return nil, false
	}
	delete(m.servers, name)
	return srv.remove(ErrNotRegistered), true
}

// RegisteredServers returns the names, in order of registration.
func (m *Manager) RegisteredServers() []string {
	servers := m.inOrder()
	names := make([]string, len(servers))
	for i, srv := range servers {
		names[i] = srv.name
	}
	return names
}

func (m *Manager) lookup(name string) *server {
	if m == nil {
		return nil
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.servers[name]
}

func (m *Manager) inOrder() []*server {
	if m == nil {
		return nil
	}
	m.mu.RLock()
	servers := slices.Collect(maps.Values(m.servers))
	m.mu.RUnlock()
	slices.SortFunc(servers, func(a, b *server) int { return cmp.Compare(a.order, b.order) })
	return servers
}

// A target is one version of a server's entry. It does not change.
type target struct {
	entry      ServerEntry
	policy     Policy         // the entry's, over the manager's
	timeouts   *timeout.Queue // of its calls
	given      *givenEnd      // from ConnectInMemory
	slots      chan struct{}  // one for each call under way; nil without MaxInFlight
	superseded chan struct{}  // wakes the calls that wait for a slot
}

func (m *Manager) newTarget(entry ServerEntry) *target {
	t := &target{entry: entry.clone(), policy: entry.Policy.over(m.policy)}
	t.timeouts = t.policy.newTimeouts()
	if n := t.policy.MaxInFlight; n > 0 {
		t.slots, t.superseded = make(chan struct{}, n), make(chan struct{})
	}
	return t
}

func (t *target) supersede() {
	t.timeouts.Close()
	if t.superseded != nil {
		close(t.superseded)
	}
}
