//go:build interop && unix

package interop

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The SDK's own client fails these too. They need OAuth flows that are a
// handler's business, not the manager's.
var expectedFailures = []string{
	"auth/2025-03-26-oauth-metadata-backcompat", "auth/client-credentials-jwt", "auth/cross-app-access-complete-flow",
}

func TestConformance(t *testing.T) {
	suite, client := tool(t, "npm/node_modules/.bin/conformance"), build(t, "./conformance")
	list, err := exec.Command(suite, "list", "--client").Output()
	require.NoError(t, err)
	scenarios := regexp.MustCompile(`(?m)^ +- (\S+)`).FindAllStringSubmatch(string(list), -1)
	require.Len(t, scenarios, 26)

	var failed []string
	for _, scenario := range scenarios {
		cmd := exec.Command(suite, "client", "--command", client, "--scenario", scenario[1])
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			failed = append(failed, scenario[1])
			assert.Contains(t, expectedFailures, scenario[1], "%s", out)
		}
	}
	t.Logf("%d of %d scenarios pass; these fail: %v", len(scenarios)-len(failed), len(scenarios), failed)
}
