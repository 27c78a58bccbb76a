package replica

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzOpen(f *testing.F) {
	s, err := newSealer([]byte("sixteen bytes or more"))
	require.NoError(f, err)
	f.Add("", "id", uint(0), byte(1))
	f.Add("AAAA", "an id with spaces", uint(40), byte('\n'))
	f.Fuzz(func(t *testing.T, forged, id string, at uint, other byte) {
		_, opens := s.openSession(forged)
		require.False(t, opens)

		want := session{"http://10.0.0.7:8080", at%2 == 0, id}
		token := s.sealSession(want)
		got, opens := s.openSession(token)
		require.True(t, opens)
		require.Equal(t, want, got)

		at %= uint(len(token))
		before, after := token[:at], token[at+1:]
		for _, spoilt := range []string{before, before + after, before + string(other) + after, before + string(other) + token[at:], token + forged} {
			_, opens := s.openSession(spoilt)
			require.Equal(t, spoilt == token, opens, spoilt)
		}
		_, opens = s.open(forRound, token)
		require.False(t, opens)
	})
}
