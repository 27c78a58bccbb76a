//go:build interop && unix

package interop

import (
	"os/exec"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These need extensions of OAuth that are a handler's business, not the manager's.
var expectedFailures = []string{
	"auth/client-credentials-jwt", "auth/dpop", "auth/dpop-nonce",
	"auth/enterprise-managed-authorization", "auth/wif-jwt-bearer",
}

// timedScenario measures a pause, so only a run by itself counts.
const timedScenario = "sse-retry"

func TestConformance(t *testing.T) {
	suite, client := tool(t, "npm/node_modules/.bin/conformance"), build(t, "./conformance")
	run := func(flags ...string) ([]byte, error) {
		cmd := exec.Command(suite, append([]string{"client", "--command", client}, flags...)...)
		cmd.Dir = t.TempDir()
		return cmd.CombinedOutput()
	}
	for scenarios, flags := range map[int][]string{48: nil, 33: {"--spec-version", statelessVersion}} {
		out, _ := run(append(flags, "--suite", "all")...) // which fails if any scenario does
		verdicts := regexp.MustCompile(`(?m)^([✓✗]) (\S+): \d+ passed`).FindAllStringSubmatch(string(out), -1)
		require.Len(t, verdicts, scenarios, "%s", out)
		for _, verdict := range verdicts {
			if scenario, failed := verdict[2], verdict[1] == "✗"; scenario != timedScenario {
				assert.Equal(t, slices.Contains(expectedFailures, scenario), failed, "whether %s fails with %q", scenario, flags)
			}
		}
	}
	out, err := run("--scenario", timedScenario)
	assert.NoError(t, err, "%s", out)
}
