package fault_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mcp-suite/clientmanager/internal/fault"
)

func TestMeaningOfAStatus(t *testing.T) {
	for status, want := range map[int]struct {
		reason fault.Reason
		notRun bool
		kind   fault.Kind
	}{
		200: {},
		400: {fault.BadRequest, true, fault.Other},
		401: {fault.Credentials, true, fault.Other},
		408: {fault.Outage, false, fault.Dropped},
		409: {fault.Outage, false, fault.Other},
		422: {fault.BadRequest, false, fault.Other},
		429: {fault.Quota, true, fault.Other},
		499: {fault.BadRequest, false, fault.Dropped},
		500: {0, false, fault.Dropped},
		501: {0, false, fault.Dropped},
		503: {fault.Outage, false, fault.Dropped},
	} {
		f := fault.OfStatus(status, false, io.EOF)
		assert.Equal(t, want.notRun, f.NotRun, status)
		assert.Equal(t, want.kind, f.Kind, status)
		assert.Equal(t, fault.Other, fault.OfStatus(status, true, io.EOF).Kind, status)
		for _, reason := range []fault.Reason{fault.BadRequest, fault.Credentials, fault.Quota, fault.Outage} {
			assert.Equal(t, reason == want.reason, f.IsDueTo(reason), status)
			assert.Equal(t, reason == want.reason || status == 500, f.MayBeDueTo(reason), status)
		}
	}
}

func TestFailureWithoutAStatusIsAnOutageOnlyIfTheConnectionFailed(t *testing.T) {
	assert.True(t, fault.New(fault.Dropped, "reset").IsDueTo(fault.Temporary))
	assert.True(t, fault.New(fault.Unreachable, "refused").IsDueTo(fault.Outage))
	assert.False(t, fault.New(fault.Dropped, "reset").MayBeDueTo(fault.Personal))
	assert.False(t, fault.New(fault.Answered, "no such tool").MayBeDueTo(fault.Temporary))
}
