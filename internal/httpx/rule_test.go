package httpx

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRule(t *testing.T) {
	type step struct {
		after time.Duration
		sign  sign
		want  verdict
	}
	const second = time.Second
	gatewayErrors := []step{{0, gatewayError, carryOn}, {0, gatewayError, carryOn}}
	for name, steps := range map[string][]step{
		"silence is only a reason to ask": {{0, unanswered, probe}, {time.Hour, unanswered, probe}},
		"probes are a second apart":       {{0, unanswered, probe}, {second / 2, unanswered, carryOn}, {second / 2, unanswered, probe}},
		"a reset moves at once":           {{0, reset, move}},
		"three gateway errors move":       append(gatewayErrors, step{0, gatewayError, move}),
		"an answer starts the count anew": slices.Concat(gatewayErrors, []step{{0, answered, carryOn}}, gatewayErrors),
		"an outage moves once a second": slices.Concat(gatewayErrors, []step{{0, gatewayError, move}}, gatewayErrors,
			[]step{{0, gatewayError, carryOn}, {second, gatewayError, move}}),
	} {
		var r rule
		now := time.Unix(0, 0)
		for i, s := range steps {
			now = now.Add(s.after)
			assert.Equal(t, s.want, r.judge(s.sign, now), "%s, step %d", name, i)
		}
	}
}

func TestSlowLinksAndLargeRequestsGetMoreTime(t *testing.T) {
	for roundTrip, patience := range map[time.Duration]time.Duration{0: time.Second / 2, time.Second: 2 * time.Second, time.Minute: 3 * time.Second} {
		assert.Equal(t, patience, (&rule{roundTrip: roundTrip}).patience())
	}
	assert.Equal(t, time.Second, timeForProof(0, 200))
	assert.Equal(t, 67*time.Second, timeForProof(2*time.Second, 1<<20))
}

func TestReadingsInDoubtGrowRarer(t *testing.T) {
	assert.Equal(t, []time.Duration{2 * time.Second, 15 * time.Second, time.Minute}, []time.Duration{doubtPause(0), doubtPause(time.Minute), doubtPause(time.Hour)})
}
