package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ts "github.com/mcp-suite/clientmanager/internal/testserver"
)

func TestChildGetsItsLaunchersSettingsAndNoCredential(t *testing.T) {
	kept := map[string]string{
		"DOCKER_HOST": "ssh://me@builder", "DOCKER_CONTEXT": "colima", "XDG_RUNTIME_DIR": "/run/user/7",
		"npm_config_cache": "/cache/npm", "UV_DEFAULT_INDEX": "https://mirror.example/simple",
	}
	dropped := map[string]string{
		"DOCKER_AUTH_CONFIG": "{}", "UV_PUBLISH_TOKEN": "token", "NPM_CONFIG__AUTH": "token",
		"PIP_INDEX_URL": "https://token@mirror.example/simple", "CONTAINER_HOST": "ssh://me:password@builder",
	}
	for _, variables := range []map[string]string{kept, dropped} {
		for name, value := range variables {
			t.Setenv(name, value)
		}
	}
	env, err := call(t.Context(), serve(t, childEntry(ts.Child{})), "environment", ts.Args{})
	require.NoError(t, err)
	for name, value := range kept {
		assert.Contains(t, env, name+"="+value)
	}
	for name := range dropped {
		assert.NotContains(t, env, name+"=")
	}
}
